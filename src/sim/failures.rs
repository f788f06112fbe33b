//! When cores and nodes fail. It hangs only on the seed, so that all policies meet the same failures.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Exp1, Gamma};

use super::agenda::Agenda;
use super::random::stream;
use crate::model::{Cluster, Cores, DenseId, NodeId, Outage, Seconds};

/// Sets these draws apart from those of the noise.
const STREAM: u64 = u64::MAX;

#[derive(Clone, Debug, Default)]
pub enum Failures {
    #[default]
    None,
    /// Each core fails with this mean time between, and is replaced at once.
    Exponential(Seconds),
    /// The same with this shape. Below 1, a core that has just failed is likelier to fail again.
    Weibull(Seconds, f64),
    /// No two outages of one core or node overlap.
    Table(Vec<Outage>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub kind: Kind,
    pub node: NodeId,
    /// `None` for all of the node.
    pub core: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// It fails, and is replaced.
    Blink,
    Down,
    Up,
}

/// The faults to come.
pub struct Faults<'run> {
    failures: &'run Failures,
    /// The cores of each node and of all before it.
    totals: Vec<u64>,
    agenda: Agenda<Seconds, Fault>,
    random: ChaCha8Rng,
}

impl<'run> Faults<'run> {
    pub fn new(failures: &'run Failures, cluster: &Cluster, seed: u64) -> Self {
        let add = |total: &mut u64, cores: Cores| {
            *total += u64::from(cores.0);
            Some(*total)
        };
        let totals = cluster.nodes.values().map(|node| node.cores).scan(0, add).collect();
        let random = stream(seed, STREAM);
        let mut faults = Self { failures, totals, agenda: Agenda::new(), random };
        match *failures {
            Failures::None => {}
            Failures::Exponential(mtbf) => faults.draw_for_any_core(Seconds::ZERO, mtbf),
            Failures::Weibull(mtbf, shape) => faults.draw_first_lives(mtbf, shape),
            Failures::Table(ref outages) => {
                for &Outage { node, core, down, up } in outages {
                    faults.agenda.add(down, Fault { kind: Kind::Down, node, core });
                    faults.agenda.add(up, Fault { kind: Kind::Up, node, core });
                }
            }
        }
        faults
    }

    pub fn next_time(&self) -> Seconds {
        self.agenda.first().map_or(Seconds::NEVER, |(time, ..)| time)
    }

    pub fn take(&mut self) -> Option<Fault> {
        let (now, fault) = self.agenda.take()?;
        match *self.failures {
            Failures::Exponential(mtbf) => self.draw_for_any_core(now, mtbf),
            Failures::Weibull(mtbf, shape) => {
                let unit: f64 = Exp1.sample(&mut self.random);
                self.agenda.add(now + scale(mtbf, shape) * unit.powf(1.0 / shape), fault);
            }
            Failures::None | Failures::Table(_) => {}
        }
        Some(fault)
    }

    /// Such failures have no memory, so those of all cores form one stream.
    fn draw_for_any_core(&mut self, now: Seconds, mtbf: Seconds) {
        let (unit, cores): (f64, u64) = (Exp1.sample(&mut self.random), self.cores());
        let core = self.random.random_range(0..cores);
        self.agenda.add(now + mtbf * (unit / cores as f64), self.blink(core));
    }

    /// The machine is not new. Each core is at a random point of a life, and a long life is likelier to be met.
    fn draw_first_lives(&mut self, mtbf: Seconds, shape: f64) {
        let biased = Gamma::new(1.0 + 1.0 / shape, 1.0).expect("the shape is positive");
        for core in 0..self.cores() {
            let life = scale(mtbf, shape) * biased.sample(&mut self.random).powf(1.0 / shape);
            self.agenda.add(life * self.random.random::<f64>(), self.blink(core));
        }
    }

    fn cores(&self) -> u64 {
        self.totals.last().copied().unwrap_or_default()
    }

    fn blink(&self, core: u64) -> Fault {
        let node = self.totals.partition_point(|&total| total <= core);
        let before = node.checked_sub(1).map_or(0, |last| self.totals[last]);
        let (node, core) = (NodeId::from_index(node), Some((core - before) as u32));
        Fault { kind: Kind::Blink, node, core }
    }
}

fn scale(mean: Seconds, shape: f64) -> Seconds {
    mean * (1.0 / libm::tgamma(1.0 + 1.0 / shape))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Node;

    #[test]
    fn cores_fail_at_the_stated_rate_from_the_very_start() {
        let node = |cores| Node { cores: Cores(cores), ..Node::default() };
        let (cluster, mtbf) = (Cluster::new(vec![node(30_000), node(10_000)]), Seconds(1000.0));
        for failures in [Failures::Exponential(mtbf), Failures::Weibull(mtbf, 0.7)] {
            let (mut faults, mut counts) = (Faults::new(&failures, &cluster, 3), [0.0, 0.0]);
            for until in [100.0, 2000.0] {
                while faults.next_time().0 < until {
                    counts[faults.take().unwrap().node.index()] += 1.0;
                }
                for (count, cores) in counts.into_iter().zip([30_000.0, 10_000.0]) {
                    let ratio: f64 = count / (cores * until / mtbf.0);
                    assert!((ratio - 1.0).abs() < 0.1, "{failures:?} by {until}: {ratio}");
                }
            }
        }
    }
}
