//! Where a job's cycles go, and what PIE (Van Craeynest et al., ISCA 2012) concludes from that about
//! the other type of core.

/// PIE's small core runs instructions in order, and its big one does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CoreSize {
    Big,
    Small,
}

/// Cycles and misses are for one instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct Cpi {
    pub measured_on: CoreSize,
    /// The cycles that are not spent waiting for memory.
    pub base: f64,
    pub memory: f64,
    /// In the last-level cache.
    pub misses: f64,
    /// How many misses were under way at once, if that was measured.
    pub overlap: Option<f64>,
    /// How many instructions the big core issues in a cycle.
    pub issue_width: f64,
    /// How many its reorder buffer holds.
    pub window: f64,
    /// The mean number of instructions from a miss to the first that needs its value.
    pub distance: f64,
    /// The chance that an instruction depends on one of the last one, two and so on. The small core
    /// issues one more instruction in a cycle than there are chances here.
    pub dependencies: Vec<f64>,
}

impl Cpi {
    /// How many times fewer cycles the job takes on a big core.
    pub fn gain(&self) -> f64 {
        self.cycles_on(CoreSize::Small) / self.cycles_on(CoreSize::Big)
    }

    fn cycles_on(&self, core: CoreSize) -> f64 {
        if core == self.measured_on {
            return self.base + self.memory;
        }
        let throughput = match core {
            CoreSize::Big => self.issue_width,
            CoreSize::Small => self.throughput_in_order(),
        };
        let overlap = self.overlap.unwrap_or_else(|| self.overlap_on(self.measured_on));
        1.0 / throughput + self.memory * overlap / self.overlap_on(core)
    }

    fn overlap_on(&self, core: CoreSize) -> f64 {
        let reach = match core {
            CoreSize::Big => self.window,
            CoreSize::Small => self.distance,
        };
        (self.misses * reach).max(1.0)
    }

    /// Each further instruction issues in the same cycle only if no earlier one had to wait.
    fn throughput_in_order(&self) -> f64 {
        let mut reached = 1.0;
        let further = self.dependencies.iter().map(|chance| {
            reached *= 1.0 - chance;
            reached
        });
        1.0 + further.sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(measured_on: CoreSize, memory: f64) -> Cpi {
        Cpi {
            measured_on,
            base: 0.5,
            memory,
            misses: 0.02,
            overlap: None,
            issue_width: 4.0,
            window: 128.0,
            distance: 10.0,
            dependencies: vec![0.3, 0.5, 0.6],
        }
    }

    #[test]
    fn from_the_small_core_to_the_big_one() {
        let cpi = measured(CoreSize::Small, 1.28);
        assert!((cpi.cycles_on(CoreSize::Big) - 0.75).abs() < 1e-9);
        assert!((cpi.gain() - 1.78 / 0.75).abs() < 1e-9);
    }

    #[test]
    fn from_the_big_core_to_the_small_one() {
        let cpi = Cpi { overlap: Some(2.56), ..measured(CoreSize::Big, 0.5) };
        assert!((cpi.throughput_in_order() - 2.19).abs() < 1e-9);
        assert!((cpi.cycles_on(CoreSize::Small) - 1.7366).abs() < 1e-4);
    }
}
