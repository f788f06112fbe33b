//! Trades CPUs among a node's jobs, so that each has whole cores in few domains.
//!
//! Grants are chosen one at a time, from what happens to be free. On a machine with SMT the first
//! job takes one thread of every core and leaves the second job the siblings, and a job that grows
//! takes what its neighbours leave. So each untidy job in turn swaps its outlying CPUs for ones near
//! the rest. The swaps are kept only as far as they improve the node's [`Score`], so jobs never move
//! in circles.

use std::cmp::{Ordering, Reverse};

use crate::model::{CpuId, CpuSet, Topology};

/// Packages, NUMA nodes and caches, coarsest first, and then physical cores.
const LEVELS: usize = 4;
const CORE: usize = LEVELS - 1;

/// The CPUs of a job that may be moved.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub cpus: CpuSet,
    /// It has not been launched, so it has no memory to stay near.
    pub is_new: bool,
}

/// What the trades may do.
#[derive(Clone, Copy, Debug)]
pub struct Leeway {
    /// No job waits for the idle cores, so threads that share a core may move to them.
    pub spreads: bool,
    /// Jobs may change their caches, since none was chosen or split for them.
    pub crosses_caches: bool,
}

/// Changes `holdings` in place. Each keeps its number of CPUs of each core type. CPUs that are
/// neither `free` nor in a holding stay busy.
pub fn regroup(topology: &Topology, free: &CpuSet, holdings: &mut [Holding], leeway: Leeway) {
    let mut order = Vec::from_iter(0..holdings.len());
    order.retain(|&job| leeway.spreads || holdings[job].cpus.count().0 > 1);
    if order.is_empty() {
        return;
    }
    order.sort_by_key(|&job| Reverse(holdings[job].cpus.count()));
    let mut board = Board::new(topology, free, holdings, leeway);
    let first = board.score;
    loop {
        let before = board.score;
        order.iter().for_each(|&job| board.tidy(job));
        if board.score == before {
            break;
        }
    }
    if board.score > first {
        for (holding, places) in holdings.iter_mut().zip(&board.places) {
            holding.cpus = places.iter().map(|&place| board.cpus[place].id).collect();
        }
    }
}

/// Larger is better, and earlier fields decide first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    busy_cores: i32,
    /// At each level, the negated number of domains that the jobs span, summed over the jobs.
    compactness: [i32; LEVELS],
}

/// A job's move to one CPU. Larger is better, and earlier fields decide first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Trade {
    own_gain: Score,
    other_gain: [i32; LEVELS],
    disturbs_nobody: bool,
    shared_levels: usize,
    to: Reverse<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Nobody,
    Job(usize),
    Unmovable,
}

#[derive(Clone, Copy)]
struct Cpu {
    id: CpuId,
    holder: Holder,
    /// Domains are numbered through all the levels.
    domains: [usize; LEVELS],
    numa_node: usize,
    /// Only CPUs of one zone are traded for each other.
    zone: (usize, usize),
}

impl Cpu {
    fn is_grouped_with(&self, other: &Self) -> bool {
        self.zone == other.zone && self.domains[..CORE] == other.domains[..CORE]
    }
}

struct Board {
    cpus: Vec<Cpu>,
    /// The places in `cpus` of CPUs that differ only in their cores.
    groups: Vec<Vec<usize>>,
    /// For each job, the places of its CPUs in `cpus`.
    places: Vec<Vec<usize>>,
    is_new: Vec<bool>,
    /// The CPUs in each domain, and in the largest domain of each level.
    sizes: Vec<i32>,
    largest: [i32; LEVELS],
    /// For each job and domain, the CPUs that the job has there.
    counts: Vec<i32>,
    /// For each domain that is a core, its CPUs that are not free.
    busy: Vec<i32>,
    core_count: i32,
    spreads: bool,
    score: Score,
}

impl Board {
    fn new(topology: &Topology, free: &CpuSet, holdings: &[Holding], leeway: Leeway) -> Self {
        let blank = |id| Cpu {
            id,
            holder: Holder::Nobody,
            domains: [0; LEVELS],
            numa_node: 0,
            zone: (0, 0),
        };
        let mut cpus = Vec::from_iter(topology.cpus.iter().map(blank));
        let mut place_of = vec![0; topology.cpus.words().len() * 64];
        cpus.iter().enumerate().for_each(|(place, cpu)| place_of[cpu.id.0 as usize] = place);
        let place = |cpu: CpuId| place_of[cpu.0 as usize];

        let Topology { packages, numa_nodes, caches, cores, core_types, .. } = topology;
        let mut levels = [packages, numa_nodes, caches, cores];
        // Sub-NUMA clustering makes nodes smaller than caches, so the order varies.
        levels[..CORE].sort_by_key(|level| level.len());
        let (mut sizes, mut largest) = (Vec::new(), [1; LEVELS]);
        for (depth, level) in levels.into_iter().enumerate() {
            for domain in level {
                for cpu in domain.iter() {
                    let cpu = &mut cpus[place(cpu)];
                    cpu.domains[depth] = sizes.len();
                    if std::ptr::eq(level, numa_nodes) {
                        cpu.numa_node = sizes.len();
                    } else if std::ptr::eq(level, caches) && !leeway.crosses_caches {
                        cpu.zone.1 = sizes.len();
                    }
                }
                sizes.push(domain.count().0 as i32);
                largest[depth] = largest[depth].max(domain.count().0 as i32);
            }
        }
        for (index, kind) in core_types.iter().enumerate() {
            kind.iter().for_each(|cpu| cpus[place(cpu)].zone.0 = index);
        }

        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (place, cpu) in cpus.iter().enumerate() {
            match groups.iter_mut().rfind(|group| cpus[group[0]].is_grouped_with(cpu)) {
                Some(group) => group.push(place),
                None => groups.push(vec![place]),
            }
        }

        let mut board = Self {
            cpus,
            groups,
            places: vec![Vec::new(); holdings.len()],
            is_new: holdings.iter().map(|holding| holding.is_new).collect(),
            counts: vec![0; holdings.len() * sizes.len()],
            busy: vec![0; sizes.len()],
            sizes,
            largest,
            core_count: cores.len() as i32,
            spreads: leeway.spreads,
            score: Score::default(),
        };
        for cpu in topology.cpus.difference(free).iter() {
            board.give(place(cpu), Holder::Unmovable);
        }
        for (job, holding) in holdings.iter().enumerate() {
            holding.cpus.iter().for_each(|cpu| board.give(place(cpu), Holder::Job(job)));
        }
        board
    }

    fn count(&self, job: usize, domain: usize) -> i32 {
        self.counts[job * self.sizes.len() + domain]
    }

    fn busy_at(&self, place: usize) -> i32 {
        self.busy[self.cpus[place].domains[CORE]]
    }

    fn give(&mut self, place: usize, holder: Holder) {
        let former = std::mem::replace(&mut self.cpus[place].holder, holder);
        if let Holder::Job(job) = former {
            self.places[job].retain(|&own| own != place);
        }
        if let Holder::Job(job) = holder {
            self.places[job].push(place);
        }
        let domains = self.cpus[place].domains;
        // Returns 1 if the count has left zero, and -1 if it has come to zero.
        let add = |count: &mut i32, change: i32| {
            *count += change;
            count.signum() - (*count - change).signum()
        };
        for (holder, change) in [(former, -1), (holder, 1)] {
            if holder != Holder::Nobody {
                self.score.busy_cores += add(&mut self.busy[domains[CORE]], change);
            }
            let Holder::Job(job) = holder else { continue };
            for (depth, domain) in domains.into_iter().enumerate() {
                let count = &mut self.counts[job * self.sizes.len() + domain];
                self.score.compactness[depth] -= add(count, change);
            }
        }
    }

    fn swap(&mut self, (one, other): (usize, usize)) {
        let holders = (self.cpus[one].holder, self.cpus[other].holder);
        self.give(one, holders.1);
        self.give(other, holders.0);
    }

    /// This is far cheaper than a search for trades, and most jobs pass.
    fn is_tidy(&self, job: usize) -> bool {
        let places = &self.places[job];
        let domains = |depth: usize| places.iter().map(move |&own| self.cpus[own].domains[depth]);
        let can_spread = self.spreads && self.score.busy_cores < self.core_count;
        if can_spread && domains(CORE).any(|core| self.busy[core] > 1) {
            return false;
        }
        let is_tangled = domains(CORE).any(|core| self.busy[core] > self.count(job, core))
            && domains(CORE).filter(|&core| self.count(job, core) < self.sizes[core]).count() > 1;
        let is_scattered = |depth: usize| {
            let span: f64 = domains(depth).map(|own| 1.0 / f64::from(self.count(job, own))).sum();
            span.round() as usize > places.len().div_ceil(self.largest[depth] as usize)
        };
        !is_tangled && !(0..CORE).any(is_scattered)
    }

    /// Draws the job together as far as it goes, and then takes back the swaps after the best score.
    fn tidy(&mut self, job: usize) {
        if self.is_tidy(job) {
            return;
        }
        let (mut swaps, mut best) = (Vec::new(), (self.score, 0));
        loop {
            let before = swaps.len();
            let mut outlying_first = self.places[job].clone();
            outlying_first.sort_by_cached_key(|&place| {
                (self.cpus[place].domains.map(|domain| self.count(job, domain)), Reverse(place))
            });
            let mut hopeless = Vec::new();
            for from in outlying_first {
                // CPUs that are placed alike have the same trades open to them.
                let Cpu { domains: [outer @ .., core], zone, .. } = self.cpus[from];
                let situation = (outer, zone, self.busy[core], self.count(job, core));
                if hopeless.contains(&situation) {
                    continue;
                }
                let successor = self.successor(job, from);
                let Some(to) = self.best_trade(job, from, successor) else {
                    hopeless.push(situation);
                    continue;
                };
                let busy_cores = self.score.busy_cores;
                self.swap((from, to));
                swaps.push((from, to));
                if let Some(successor) = successor
                    && self.score.busy_cores < busy_cores
                {
                    self.swap((from, successor));
                    swaps.push((from, successor));
                }
                if self.score > best.0 {
                    best = (self.score, swaps.len());
                }
            }
            if swaps.len() == before {
                break;
            }
        }
        swaps.drain(best.1..).rev().for_each(|swap| self.swap(swap));
    }

    /// If the job would leave a core idle: a nearby CPU of another job that shares its core, and
    /// can take the idle one over.
    fn successor(&self, job: usize, from: usize) -> Option<usize> {
        if self.busy_at(from) > 1 || self.largest[CORE] == 1 {
            return None;
        }
        let left = &self.cpus[from];
        (0..self.cpus.len()).rfind(|&place| {
            let cpu = &self.cpus[place];
            matches!(cpu.holder, Holder::Job(other) if other != job)
                && self.busy_at(place) > 1
                && cpu.is_grouped_with(left)
        })
    }

    /// The CPU that the job gains most by taking for `from`, and whose holder loses least.
    fn best_trade(&self, job: usize, from: usize, successor: Option<usize>) -> Option<usize> {
        let left = &self.cpus[from];
        let mut best = None;
        // The gain at the outer levels is the same for a whole group, and rules most groups out.
        for group in &self.groups {
            let first = &self.cpus[group[0]];
            let outer_gain = self.gain(job, left, first);
            let may_spread = self.spreads && self.busy_at(from) > 1;
            let is_promising = match outer_gain[..CORE].cmp(&[0; CORE]) {
                Ordering::Greater => true,
                Ordering::Equal => self.largest[CORE] > 1,
                Ordering::Less => may_spread,
            };
            if is_promising && first.zone == left.zone {
                let trades = group.iter().filter_map(|&to| self.trade(job, from, to, successor));
                best = best.max(trades.max());
            }
        }
        best.map(|trade| trade.to.0)
    }

    /// `None` if the trade is not allowed, or the job gains nothing by it.
    fn trade(&self, job: usize, from: usize, to: usize, successor: Option<usize>) -> Option<Trade> {
        let (left, taken) = (&self.cpus[from], &self.cpus[to]);
        if taken.domains[CORE] == left.domains[CORE] {
            return None;
        }
        let (busy_cores, other) = match taken.holder {
            Holder::Nobody => {
                let is_replaced = successor.is_some() && !taken.is_grouped_with(left);
                let gained = self.spreads && self.busy_at(to) == 0 && self.busy_at(from) > 1;
                let lost = self.busy_at(to) > 0 && self.busy_at(from) == 1 && !is_replaced;
                (i32::from(gained) - i32::from(lost), None)
            }
            // A job that runs is never pushed to a NUMA node that has none of its memory.
            Holder::Job(other)
                if other != job
                    && (self.is_new[other] || self.count(other, left.numa_node) > 0) =>
            {
                (0, Some(other))
            }
            Holder::Job(_) | Holder::Unmovable => return None,
        };
        let own_gain = Score { busy_cores, compactness: self.gain(job, left, taken) };
        (own_gain > Score::default()).then(|| Trade {
            own_gain,
            other_gain: other.map_or([0; LEVELS], |other| self.gain(other, taken, left)),
            disturbs_nobody: other.is_none_or(|other| self.is_new[other]),
            shared_levels: (0..LEVELS).filter(|&at| left.domains[at] == taken.domains[at]).count(),
            to: Reverse(to),
        })
    }

    /// At each level, half the rise in the sum of the squares of the job's counts. Unlike the
    /// number of domains, this rises with each CPU that joins a larger part of the job.
    fn gain(&self, job: usize, from: &Cpu, to: &Cpu) -> [i32; LEVELS] {
        std::array::from_fn(|depth| match (from.domains[depth], to.domains[depth]) {
            (from, to) if from == to => 0,
            (from, to) => self.count(job, to) - self.count(job, from) + 1,
        })
    }
}
