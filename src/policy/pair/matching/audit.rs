//! What each job loses under a matching, and whether it would rather leave.
//!
//! Two jobs of different nodes block if both gain when one, the guest, takes a free seat or a
//! neighbour's beside the other, its host. Among pairs that is the usual blocking pair. Nodes with
//! the same apps are examined once.

use std::collections::BTreeMap;

use super::market::{Class, Market, Members};
use super::{Group, Problem};

pub struct Audit {
    /// Each job's, or `None` if it has no seat. A job that cannot run in its group loses all: 1.
    pub penalties: Vec<Option<f64>>,
    /// Each job's best way out, or `None` if it should stay.
    pub departures: Vec<Option<Departure>>,
    /// In larger groups, two jobs count twice if either could be the host.
    pub blocking_pairs: u64,
    /// The groups with jobs that cannot share.
    pub impossible_groups: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Departure {
    pub with: usize,
    /// What the job would lose there.
    pub penalty: f64,
    pub(super) is_host: bool,
    pub(super) displaced: Option<usize>,
}

/// Nodes with the same apps, each with its jobs in the order of the members.
pub(super) type Kinds = BTreeMap<Members, Vec<Group>>;

pub(super) fn kinds(market: &Market, groups: &[Group]) -> Kinds {
    let mut kinds = Kinds::new();
    for group in groups {
        let mut group = group.clone();
        group.sort_by_key(|&job| market.classes[job]);
        kinds.entry(market.members(&group)).or_default().push(group);
    }
    kinds
}

/// A host's offer to the jobs of one class.
#[derive(Clone, Copy)]
struct Invitation<'kinds> {
    nodes: &'kinds [Group],
    host: usize,
    displaced: Option<usize>,
    guest_penalty: f64,
}

/// Each class's seated jobs with their penalties, worst off first.
type Queues = Vec<Vec<(f64, usize)>>;

impl Audit {
    /// The `groups` may have been made from other penalties than the problem's.
    pub fn new(problem: &Problem<'_>, groups: &[Group]) -> Self {
        let market = Market::new(problem);
        let kinds = kinds(&market, groups);
        let mut audit = Self {
            penalties: vec![None; problem.jobs.len()],
            departures: vec![None; problem.jobs.len()],
            blocking_pairs: 0,
            impossible_groups: 0,
        };
        let mut queues: Queues = vec![Vec::new(); market.vacancy()];
        for (members, nodes) in &kinds {
            for (seat, penalty) in market.penalties_in(members).enumerate() {
                for node in nodes {
                    audit.penalties[node[seat]] = Some(penalty.min(1.0));
                    queues[members[seat]].push((penalty.min(1.0), node[seat]));
                }
            }
            if market.penalties_in(members).any(f64::is_infinite) {
                audit.impossible_groups += nodes.len();
            }
        }
        for (class, queue) in queues.iter_mut().enumerate() {
            queue.sort_by(|one, other| other.0.total_cmp(&one.0));
            let mut best = Vec::new();
            for (members, nodes) in &kinds {
                let hosts = 0..members.len();
                let offers =
                    hosts.filter_map(|host| audit.invite(&market, nodes, host, class, queue));
                best.extend(
                    offers.min_by(|one, other| one.guest_penalty.total_cmp(&other.guest_penalty)),
                );
            }
            best.sort_by(|one, other| one.guest_penalty.total_cmp(&other.guest_penalty));
            audit.accept(&market, &best, queue);
        }
        if problem.group_size == 2 {
            audit.blocking_pairs /= 2;
        }
        audit
    }

    /// With more, it takes too long. Larger groups are seldom alike, so each is examined.
    pub fn most_jobs(apps: usize, group_size: usize) -> usize {
        const STEPS: usize = 50_000_000;
        if group_size > 2 { STEPS / (apps.max(1) * group_size.pow(2)) } else { usize::MAX }
    }

    pub fn leavers(&self) -> usize {
        self.departures.iter().flatten().count()
    }

    /// Over the seated jobs.
    pub fn mean_penalty(&self) -> f64 {
        let seated = || self.penalties.iter().flatten();
        seated().sum::<f64>() / seated().count().max(1) as f64
    }

    /// Counts the jobs of `queue` that would join the seat `host` of `nodes`, and advises the hosts.
    fn invite<'kinds>(
        &mut self,
        market: &Market,
        nodes: &'kinds [Group],
        host: usize,
        guest: Class,
        queue: &[(f64, usize)],
    ) -> Option<Invitation<'kinds>> {
        let (sample, now) = (&nodes[0], self.penalties[nodes[0][host]]?);
        let class = |seat: usize| market.classes[sample[seat]];
        let taken = (0..sample.len()).filter(|&seat| seat != host).map(Some);
        let seats = taken.chain((sample.len() < market.group_size).then_some(None));
        let options = seats.filter_map(|displaced| {
            let stayers = || (0..sample.len()).filter(move |&seat| Some(seat) != displaced);
            let company = stayers().filter(|&seat| seat != host).map(class).chain([guest]);
            let penalty = market.penalty_among(class(host), company);
            let guest_penalty = || market.penalty_among(guest, stayers().map(class));
            market.gains(now, penalty).then(|| (guest_penalty(), penalty, displaced))
        });
        let (guest_penalty, penalty, displaced) =
            options.min_by(|one, other| one.0.total_cmp(&other.0))?;
        let is_tempted = |now: f64| market.gains(now, guest_penalty);
        let guests = &queue[..queue.partition_point(|&(now, _)| is_tempted(now))];
        let at_home = sample.iter().filter(|&&job| {
            market.classes[job] == guest && self.penalties[job].is_some_and(is_tempted)
        });
        let outsiders = guests.len() - at_home.count();
        if outsiders == 0 {
            return None;
        }
        self.blocking_pairs += (outsiders * nodes.len()) as u64;
        for (turn, node) in nodes.iter().enumerate() {
            // Hosts name different guests, so that many of them can follow the advice at once.
            let (earlier, later) = guests.split_at(turn % guests.len());
            let mut guests = later.iter().chain(earlier).map(|&(_, job)| job);
            let with = guests.find(|job| !node.contains(job))?;
            let displaced = displaced.map(|seat| node[seat]);
            self.advise(node[host], Departure { with, penalty, is_host: true, displaced });
        }
        Some(Invitation { nodes, host, displaced, guest_penalty })
    }

    /// Advises each job of `queue` of the first of `invitations` that comes from another node.
    fn accept(&mut self, market: &Market, invitations: &[Invitation<'_>], queue: &[(f64, usize)]) {
        for (turn, &(now, job)) in queue.iter().enumerate() {
            let best = invitations.iter().find_map(|invitation| {
                let (earlier, later) = invitation.nodes.split_at(turn % invitation.nodes.len());
                Some((invitation, later.iter().chain(earlier).find(|node| !node.contains(&job))?))
            });
            if let Some((offer, node)) =
                best.filter(|(offer, _)| market.gains(now, offer.guest_penalty))
            {
                let (with, penalty) = (node[offer.host], offer.guest_penalty);
                let displaced = offer.displaced.map(|seat| node[seat]);
                self.advise(job, Departure { with, penalty, is_host: false, displaced });
            }
        }
    }

    fn advise(&mut self, job: usize, departure: Departure) {
        if self.departures[job].is_none_or(|known| departure.penalty < known.penalty) {
            self.departures[job] = Some(departure);
        }
    }
}
