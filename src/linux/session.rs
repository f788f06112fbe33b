//! Keeping the agent and its jobs away from the terminal, without changing their claim on the CPUs.
//!
//! Where the kernel has autogroups, it divides a CPU equally among sessions, and niceness counts only
//! within one. So jobs stay in the user's session, where they weigh what any other command would,
//! unless there is a reason for a new one.

use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{fs, io, thread};

use rustix::fs::{Mode, OFlags};
use rustix::process;

/// The kernel allows ordinary users ten changes to autogroups a second, on the whole machine.
const AUTOGROUP_TRIES: usize = 100;
const BETWEEN_TRIES: Duration = Duration::from_millis(30);

/// Keeps the terminal's signals from this process, and the terminal itself from its descendants.
#[allow(unsafe_code)]
pub fn leave_terminal() {
    // Only the leader of a session is refused, and it has a group of its own already.
    process::setpgid(None, None).ok();
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK;
    if let Ok(terminal) = rustix::fs::open("/dev/tty", flags, Mode::empty()) {
        // SAFETY: this request takes no argument, and the descriptor is open.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}

/// Starts a new session, and adds to the niceness of this process and of those that it starts, toward
/// other sessions too. The process must not lead its group.
pub fn start_session(increment: i32) -> io::Result<()> {
    process::setsid()?;
    if increment == 0 {
        return Ok(());
    }
    let niceness = process::nice(increment)?;
    for _ in 0..AUTOGROUP_TRIES {
        match fs::write("/proc/self/autogroup", niceness.to_string()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => thread::sleep(BETWEEN_TRIES),
            // Without autogroups, the niceness of the processes is all that counts.
            _ => break,
        }
    }
    Ok(())
}
