//! Clocks that the standard library does not offer.

use rustix::time::{ClockId, clock_gettime};

use crate::model::Seconds;

/// The same in every process, and it goes on while the machine is suspended.
pub fn since_boot() -> Seconds {
    read(ClockId::Boottime)
}

pub fn thread_cpu_time() -> Seconds {
    read(ClockId::ThreadCPUTime)
}

fn read(clock: ClockId) -> Seconds {
    let time = clock_gettime(clock);
    Seconds(time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9)
}
