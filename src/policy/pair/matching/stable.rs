//! The cheapest pairing that nobody would leave, or else the one that the fewest would.
//!
//! This is an integer program over apps, solved by branch and bound. Its relaxation is the cheapest
//! pairing under the limits of a branch. While that has a blocking pair, either no job of the one app
//! is badly enough off to go along, which caps their penalties, or one is, and then every job that it
//! tempts counts as a leaver.

use super::market::{Class, Market};
use super::pairing::Pairing;
use super::transport::{Cost, Prices, Transport};
use super::{Group, Input, Verdict, optimal, swaps};

/// With more, the search would not get far within its steps.
const MOST_APPS: usize = 100;
/// The usual bound on the search for a stable pairing. If there is none, the search for the fewest
/// leavers gets a third as many.
pub const STEPS: usize = 150_000_000;

pub fn form(input: Input<'_>) -> (Vec<Group>, Verdict) {
    let steps = input.problem.steps;
    input.in_pairs(|market, _| pair(market, steps))
}

fn pair(market: &mut Market, steps: usize) -> (Pairing, Verdict) {
    let mut best = swaps::pair(market);
    if Cost::of_pairing(market, &best).forbidden > 0 {
        let mut cheapest = optimal::pair(market);
        add_nodes(market, &mut cheapest);
        best = swaps::pair(market);
        if Cost::of_pairing(market, &best).forbidden > 0 {
            best = swaps::improve(market, cheapest);
        }
    }
    if market.vacancy() > MOST_APPS {
        return (swaps::retry(market, best, steps), Verdict::Heuristic);
    }
    let mut search = Search::new(market, best);
    let verdict = match search.run(Leavers::Forbidden, steps) {
        true if search.score.leavers == 0 => Verdict::Exact,
        true if search.run(Leavers::Counted, steps / 3) => Verdict::FewestLeavers,
        true => Verdict::NoneStable,
        false => return (swaps::retry(market, search.best, steps), Verdict::Heuristic),
    };
    (search.best, verdict)
}

/// Gives each pair that cannot share a second node.
fn add_nodes(market: &mut Market, pairing: &mut Pairing) {
    let vacancy = market.vacancy();
    for (one, other, count) in pairing.clone().pairs() {
        if !market.can_share(one, other) {
            pairing.remove(one, other, count);
            pairing.add(one, vacancy, count);
            pairing.add(other, vacancy, count);
            market.counts[vacancy] += 2 * count;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leavers {
    Forbidden,
    Counted,
}

/// A job cannot leave with itself, so the worst-off job of an app may bear more than the others. It
/// is a part of its own. The first parts are the classes without those jobs.
type Part = usize;

struct Search<'market> {
    market: &'market Market,
    /// Each part's class, and its number of jobs.
    classes: Vec<Class>,
    counts: Vec<usize>,
    best: Pairing,
    score: Cost,
    steps: usize,
}

#[derive(Clone)]
struct Branch {
    /// No job of a part may be so badly off that it would leave for this penalty.
    caps: Vec<f64>,
    /// The best penalty that a class is known to be offered.
    offers: Vec<f64>,
    transport: Transport,
    bound: Cost,
}

/// A job of `tempted` would leave with one of `willing`, and is not yet counted.
#[derive(Clone, Copy)]
struct Block {
    tempted: Class,
    willing: Class,
}

impl<'market> Search<'market> {
    fn new(market: &'market Market, best: Pairing) -> Self {
        let mut counts = market.counts.clone();
        let mut classes = Vec::from_iter(0..counts.len());
        for class in (0..market.vacancy()).filter(|&class| market.counts[class] > 1) {
            counts[class] -= 1;
            counts.push(1);
            classes.push(class);
        }
        Self { market, classes, counts, score: swaps::score(market, &best), best, steps: 0 }
    }

    /// Returns whether it searched everywhere.
    fn run(&mut self, leavers: Leavers, steps: usize) -> bool {
        let mut root = Branch {
            caps: vec![f64::INFINITY; self.counts.len()],
            offers: vec![f64::INFINITY; self.market.counts.len()],
            transport: Transport::new(self.counts.len()),
            bound: Cost::default(),
        };
        if leavers == Leavers::Forbidden {
            for &class in &self.classes[self.market.counts.len()..] {
                root.caps[class] = self.market.penalty(class, class);
            }
        }
        let most_steps = self.steps + steps;
        let mut stack = vec![self.relax(root, leavers)];
        while let Some(branch) = stack.pop() {
            if branch.bound >= self.score.times(2) {
                continue;
            }
            if self.steps > most_steps {
                return false;
            }
            let halves = branch.transport.flows();
            let Some(block) = self.block(&branch, halves).or_else(|| self.round(&branch, leavers))
            else {
                continue;
            };
            let mut children = self.split(branch, block).map(|child| self.relax(child, leavers));
            children.sort_by_key(|child| std::cmp::Reverse(child.bound));
            stack.extend(children);
        }
        true
    }

    fn prices(&self, branch: &Branch, leavers: Leavers) -> Prices<'_> {
        let market = self.market;
        Prices::new(&self.counts, |one, other| {
            let mut cost = Cost::of_pair(market, self.classes[one], self.classes[other]);
            for (part, partner) in [(one, other), (other, one)] {
                let penalty = market.penalty(self.classes[part], self.classes[partner]);
                let leaves = market.gains(penalty, branch.offers[self.classes[part]]);
                if cost.forbidden > 0
                    || market.gains(penalty, branch.caps[part])
                    || leaves && leavers == Leavers::Forbidden
                {
                    return Cost::FORBIDDEN;
                }
                cost.leavers += i64::from(leaves);
            }
            cost
        })
    }

    fn relax(&mut self, mut branch: Branch, leavers: Leavers) -> Branch {
        let prices = self.prices(&branch, leavers);
        let steps = branch.transport.solve(&prices);
        branch.bound = branch.transport.cost(&prices);
        self.steps += steps + 4 * self.counts.len().pow(2);
        branch
    }

    /// Solves a branch in whole pairs. Returns a block if the branch needs to be split further.
    fn round(&mut self, branch: &Branch, leavers: Leavers) -> Option<Block> {
        let prices = self.prices(branch, leavers);
        let (whole, steps) = optimal::make_whole(&branch.transport, &prices);
        let cost = prices.total(&whole);
        self.steps += steps;
        if cost >= self.score {
            return None;
        }
        let mut pairing = Pairing::new(self.market.counts.len());
        for (one, other, count) in whole.pairs() {
            pairing.add(self.classes[one], self.classes[other], count);
        }
        let score = swaps::score(self.market, &pairing);
        if score < self.score {
            (self.best, self.score) = (pairing, score);
        }
        self.block(branch, whole.pairs())
    }

    /// The block that both sides have most to gain from, since it narrows both branches most.
    fn block(
        &self,
        branch: &Branch,
        pairs: impl Iterator<Item = (Part, Part, usize)>,
    ) -> Option<Block> {
        let market = self.market;
        let mut seats = vec![Vec::new(); market.counts.len()];
        for (one, other, count) in pairs {
            for (part, partner) in [(one, other), (other, one)] {
                let class = self.classes[part];
                seats[class].push((part, market.penalty(class, self.classes[partner]), count));
            }
        }
        let gain = |class: Class, other: Class, counts: &dyn Fn(Part, f64) -> bool| -> f64 {
            let offer = market.penalty(class, other);
            let gaining = seats[class]
                .iter()
                .filter(|&&(part, now, _)| market.gains(now, offer) && counts(part, now));
            gaining.map(|&(_, now, jobs)| (now - offer) * jobs as f64).sum()
        };
        let apps = || 0..market.vacancy();
        let blocks = apps().flat_map(|tempted| apps().map(move |other| (tempted, other)));
        let rated = blocks.filter_map(|(tempted, willing)| {
            let is_uncounted = |_, now| !market.gains(now, branch.offers[tempted]);
            let is_another =
                |part, _| tempted != willing || part == willing && market.counts[willing] > 1;
            let own = Some(gain(tempted, willing, &is_uncounted)).filter(|&gain| gain > 0.0)?;
            let other = gain(willing, tempted, &is_another);
            (other > 0.0).then_some((own * other, Block { tempted, willing }))
        });
        rated.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, block)| block)
    }

    fn split(&self, mut capped: Branch, Block { tempted, willing }: Block) -> [Branch; 2] {
        let market = self.market;
        let level = market.penalty(willing, tempted);
        let mut offered = capped.clone();
        for (part, &class) in self.classes.iter().enumerate() {
            if class == willing && (tempted != willing || part == class) {
                capped.caps[part] = capped.caps[part].min(level);
            }
        }
        // A job that would go with `tempted` would also go with anyone it likes as well.
        for class in (0..market.vacancy()).filter(|&class| class != willing || class == tempted) {
            if market.penalty(willing, class) <= level {
                offered.offers[class] = offered.offers[class].min(market.penalty(class, willing));
            }
        }
        [offered, capped]
    }
}
