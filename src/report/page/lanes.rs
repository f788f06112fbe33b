//! A row for each core, such that no two spans in one row overlap.

use std::collections::{BTreeMap, BTreeSet};

use super::chronicle::{Chronicle, Span};
use crate::model::{Cores, CpuId, DenseId, NodeId, Seconds};

/// Of one node. It bounds the work for a journal that was edited.
const MOST_COUNTED: u32 = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Jobs that take turns on one CPU get a layer each.
    Cpu { layer: u32, cpu: CpuId },
    /// One of the cores of a node that does not pin.
    Counted(u32),
    /// For a job that holds no cores.
    Sharing(u32),
}

pub type Track = (NodeId, Lane);

pub struct Lanes {
    /// Idle ones too.
    pub tracks: BTreeSet<Track>,
    /// For each of the chronicle's spans.
    pub of_spans: Vec<Vec<Track>>,
}

impl Lanes {
    pub fn new(chronicle: &Chronicle<'_>) -> Self {
        let mut counted = BTreeSet::new();
        for &Span { allocation, held, .. } in &chronicle.spans {
            let is_loose = allocation.cpus.is_none() && held > Cores::ZERO;
            counted.extend(is_loose.then_some(allocation.node));
            counted.extend(allocation.further.iter().map(|&(node, _)| node));
        }
        // When each lane of a pile is free again. The lowest that is free is taken.
        let mut piles: BTreeMap<Track, Vec<Seconds>> = BTreeMap::new();
        let mut of_spans = Vec::new();
        for span in &chronicle.spans {
            let mut tracks = Vec::new();
            let mut take = |node: NodeId, count: Cores, lane: &dyn Fn(u32) -> Lane| {
                let pile = piles.entry((node, lane(0))).or_default();
                let mut level = 0;
                for _ in 0..count.0.min(MOST_COUNTED) {
                    level += pile[level..].iter().take_while(|&&free| free > span.start).count();
                    pile.resize(pile.len().max(level + 1), Seconds::ZERO);
                    pile[level] = span.end;
                    tracks.push((node, lane(level as u32)));
                    level += 1;
                }
            };
            let (allocation, node) = (span.allocation, span.allocation.node);
            match &allocation.cpus {
                _ if span.held == Cores::ZERO => take(node, Cores::ONE, &Lane::Sharing),
                Some(cpus) if !counted.contains(&node) && !cpus.is_empty() => {
                    for cpu in cpus.iter() {
                        take(node, Cores::ONE, &|layer| Lane::Cpu { cpu, layer });
                    }
                }
                _ => take(node, span.held, &Lane::Counted),
            }
            for &(node, cores) in &allocation.further {
                if chronicle.directory.has_node(node) {
                    take(node, cores, &Lane::Counted);
                }
            }
            of_spans.push(tracks);
        }

        let mut tracks = BTreeSet::from_iter(of_spans.iter().flatten().copied());
        let mut used = vec![0_u32; chronicle.directory.nodes.len()];
        for (node, _) in
            tracks.iter().filter(|(_, lane)| matches!(lane, Lane::Cpu { layer: 0, .. }))
        {
            used[node.index()] += 1;
        }
        for (node, place) in chronicle.directory.nodes.iter() {
            let idle = place.cores.0.saturating_sub(used[node.index()]).min(MOST_COUNTED);
            match place.cpus.filter(|_| !counted.contains(&node)) {
                Some(cpus) => {
                    let all = cpus.iter().map(|cpu| (node, Lane::Cpu { cpu, layer: 0 }));
                    let unused = all.filter(|track| !tracks.contains(track));
                    tracks.extend(Vec::from_iter(unused.take(idle as usize)));
                }
                None => tracks.extend((0..idle).map(|core| (node, Lane::Counted(core)))),
            }
        }
        Self { tracks, of_spans }
    }
}

impl Lane {
    pub fn label(self) -> String {
        match self {
            Self::Cpu { cpu, layer: 0 } => format!("CPU {}", cpu.0),
            Self::Cpu { cpu, .. } => format!("CPU {} too", cpu.0),
            Self::Counted(core) => format!("core {}", core + 1),
            Self::Sharing(_) => "sharing".to_owned(),
        }
    }
}
