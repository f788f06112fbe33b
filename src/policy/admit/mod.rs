//! May another job start? That takes figures for apps that have never been measured: how much
//! [`memory`] their jobs will hold, and whether they are [`sleepers`].

mod memory;
mod sleepers;

pub use self::memory::{MEMORY_MARGIN, Ramps};
pub use self::sleepers::Sleepers;
