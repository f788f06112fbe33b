//! Signals as something that a poll loop can wait for.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::c_int;
use rustix::event::{PollFd, Timespec, poll};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

pub struct Signals {
    delivery: SignalDelivery<UnixStream, SignalOnly>,
    caught: Vec<c_int>,
}

impl Signals {
    /// Catches `signals`, except for a hang-up that is being ignored, as under `nohup`.
    pub fn catch(signals: &[c_int]) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let mut caught = signals.to_vec();
        caught.retain(|&signal| signal != libc::SIGHUP || !is_ignored(signal));
        Ok(Self { delivery: SignalDelivery::with_pipe(read, write, SignalOnly, &caught)?, caught })
    }

    pub fn caught(&self) -> &[c_int] {
        &self.caught
    }

    pub fn pending(&mut self) -> Vec<c_int> {
        self.delivery.pending().collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.delivery.get_read().as_fd()
    }
}

/// Waits until one of `sources` is ready, a signal arrives or `timeout` passes. Returns which are ready.
pub fn wait(sources: &mut [PollFd<'_>], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(sources, timeout.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {
            Ok(sources.iter().map(|source| !source.revents().is_empty()).collect())
        }
        Err(error) => Err(error.into()),
    }
}

#[allow(unsafe_code)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
