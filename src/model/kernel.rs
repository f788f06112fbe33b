//! Contention kernels: small programs that each press on one shared resource.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kernel {
    Compute,
    Cache,
    Memory,
    Disk,
    Network,
}

impl Kernel {
    pub const ALL: [Self; 5] =
        [Self::Compute, Self::Cache, Self::Memory, Self::Disk, Self::Network];
    /// Measurements know a kernel as an app, of which one job is one thread at full strength.
    const APP_PREFIX: &str = "kernel:";

    pub fn app(self) -> &'static str {
        match self {
            Self::Compute => "kernel:compute",
            Self::Cache => "kernel:cache",
            Self::Memory => "kernel:memory",
            Self::Disk => "kernel:disk",
            Self::Network => "kernel:network",
        }
    }

    pub fn is_app(name: &str) -> bool {
        name.starts_with(Self::APP_PREFIX)
    }

    pub fn name(self) -> &'static str {
        &self.app()[Self::APP_PREFIX.len()..]
    }
}
