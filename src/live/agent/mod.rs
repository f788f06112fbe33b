//! The agent: starts, watches and ends the jobs of one node, and decides nothing.
//!
//! It is a process of its own, so that it outlives a master that is killed and cleans up after it.
//! It has one poll loop. Under a lease, a second thread in `uplink` stands in while that loop is held up.

mod cache;
mod checkpoint;
mod checkpoint_dir;
mod cpus;
mod dead_mans_switch;
mod job;
mod launch;
mod lease;
mod load;
mod lodgers;
mod log;
mod memory;
mod meter;
mod nproc;
mod pulse;
mod quota;
mod ranks;
mod sharing;
mod shim;
mod srun;
mod supervisor;
mod throttle;
mod uplink;
mod watchdog;

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXFSZ};

pub use self::launch::Refusal;
#[cfg(test)]
pub use self::lease::Leaseholder;
use self::supervisor::Supervisor;
use self::uplink::Uplink;
pub use self::watchdog::watch;
use super::kill_on_drop::KillOnDrop;
use super::protocol::{Report, Request};
use super::{Tenancy, end_survivors};
use crate::linux::process::{Pid, wake_when_orphaned};
use crate::linux::resctrl::Resctrl;
use crate::linux::session::{leave_terminal, start_session};
use crate::linux::signals::Signals;
use crate::linux::spawn::Launcher;
use crate::model::Timeshare;

/// What jobs have between TERM and KILL when the agent leaves.
const LAST_GRACE: Duration = Duration::from_secs(1);

/// Serves a master on standard input and output, until either side leaves.
pub fn serve(watchdog: Option<&Path>) -> Result<()> {
    let kill_on_drop = KillOnDrop::new()?;
    wake_when_orphaned()?;
    let line = Uplink::open()?;
    let ending = converse(&line, watchdog);
    drop(kill_on_drop);
    if let Err(error) = ending {
        // If this fails too, the master is gone, and there is nobody to tell.
        line.send(vec![Report::Goodbye(format!("{error:#}"))]).ok();
    }
    Ok(())
}

fn converse(line: &Uplink, watchdog: Option<&Path>) -> Result<()> {
    let mut caught = vec![SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGXFSZ, SIGUSR1, SIGUSR2];
    caught.extend(watchdog.map(|_| SIGTSTP));
    let mut signals = Signals::catch(&caught)?;
    if watchdog.is_some() {
        // The watchdog's parent is `slurmstepd`.
        let parent = Pid(std::os::unix::process::parent_id() as i32).stat();
        parent.map(|parent| signals.take_term_for_usr1(Pid(parent.ppid))).transpose()?;
    }
    let watchdog = watchdog.map(|pipe| File::options().write(true).open(pipe)).transpose();
    let watchdog = watchdog.context("cannot reach the watchdog")?;
    let (settings, tenancy) = loop {
        match line.receive()?.map(|mut requests| requests.pop()) {
            Some(None) => {}
            Some(Some(Request::Configure(settings, tenancy))) => break (settings, tenancy),
            Some(Some(_)) => bail!("the master did not begin by configuring the agent"),
            None => return Ok(()),
        }
    };
    // An agent that switches gangs must be punctual, so it shares its session's part of the CPUs with
    // neither the user's work nor the gangs. Niceness comes first, and takes one session for all.
    let has_gangs = settings.timeshare == Some(Timeshare::Gang);
    let mut launcher = Launcher::new(signals.caught())?;
    launcher.starts_sessions = has_gangs && settings.nice == 0;
    if has_gangs || settings.nice != 0 {
        start_session(settings.nice)
            .with_context(|| format!("cannot run jobs with --nice {}", settings.nice))?;
    }
    match &tenancy {
        Some(tenancy) => move_in(tenancy)?,
        None => leave_terminal(),
    }
    let resctrl = settings.split_cache.then(Resctrl::locate);
    let mut supervisor = Supervisor::new(settings, launcher, resctrl)?;
    let lease = tenancy.map(|tenancy| tenancy.lease);
    if let Some(lease) = lease {
        line.begin_lease(lease, watchdog)?;
    }
    let ending = supervise(line, &mut signals, &mut supervisor);
    line.end_lease();
    supervisor.wind_down(lease.map_or(LAST_GRACE, |lease| lease.grace().to_duration()));
    ending
}

fn move_in(Tenancy { folder, token, crashed, .. }: &Tenancy) -> Result<()> {
    std::env::set_current_dir(folder).with_context(|| {
        format!("it cannot enter {}, which must be on a shared file system", folder.display())
    })?;
    let token = Path::new(token);
    let home = if token.is_dir() { token } else { token.parent().unwrap_or(Path::new("/")) };
    ensure!(
        token.exists(),
        "it does not see {}: set CORUN_HOME to a folder on a shared file system",
        home.display()
    );
    tempfile::tempfile_in(home)
        .with_context(|| format!("it cannot write to {}", home.display()))?;
    crashed.iter().for_each(|run| end_survivors(run.as_ref()));
    Ok(())
}

fn supervise(line: &Uplink, signals: &mut Signals, supervisor: &mut Supervisor) -> Result<()> {
    loop {
        line.send(supervisor.take_reports())?;
        let duty = supervisor.next_duty().map(|due| due.saturating_duration_since(Instant::now()));
        if line.wait(signals, duty)? {
            // A batch system signals the agent and its jobs together, and those jobs have not failed.
            for signal in signals.pending() {
                match signal {
                    SIGCHLD | SIGXFSZ | SIGUSR2 => {}
                    SIGUSR1 => {
                        if line.has_lease() {
                            supervisor.note_warning();
                        }
                        line.send(vec![Report::Warned])?
                    }
                    SIGTSTP => line.suspend(|| {
                        signals.obey_stop();
                        supervisor.freeze();
                    })?,
                    _ => bail!(
                        "it received {}",
                        signal_hook::low_level::signal_name(signal).unwrap_or("a signal")
                    ),
                }
            }
            supervisor.collect_ended();
            // The master can think while the next job is being started.
            line.send(supervisor.take_reports())?;
        }
        let Some(requests) = line.take_requests()? else { return Ok(()) };
        if !line.is_unconfirmed() {
            supervisor.thaw();
        }
        requests.into_iter().for_each(|request| supervisor.obey(request));
        supervisor.do_duties();
        supervisor.update_switch();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::Lease;
    use crate::model::Seconds;

    #[test]
    fn a_node_must_see_the_home_and_be_able_to_write_there() {
        let refusal = |token: &str| {
            let (lease, crashed) = (Lease(Seconds(1.0)), Vec::new());
            let tenancy = Tenancy { lease, folder: ".".into(), token: token.into(), crashed };
            move_in(&tenancy).unwrap_err().to_string()
        };
        assert!(refusal("/no/such/token").contains("does not see /no/such"));
        // Not even root can make a file there.
        assert!(refusal("/proc/self/status").contains("cannot write to /proc/self"));
    }
}
