//! The agent: starts, watches and ends the jobs of one node, and decides nothing.
//!
//! It is a process of its own, so that it outlives a master that is killed and cleans up after it.
//! It has one thread and one poll loop.

mod cache;
mod checkpoint;
mod guardian;
mod job;
mod launch;
mod load;
pub mod log;
mod meter;
mod sharing;
mod supervisor;
mod throttle;
mod vault;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use rustix::event::{PollFd, PollFlags};

pub use self::launch::Refusal;
use self::supervisor::Supervisor;
use super::protocol::{Decoder, GREETING, Report, Request, encode};
use crate::linux::process::{adopt_orphans, kill_descendants};
use crate::linux::resctrl::Resctrl;
use crate::linux::signals::{Signals, wait};
use crate::linux::spawn::Launcher;

/// Serves a master on standard input and output, until either side leaves.
pub fn serve() -> Result<()> {
    adopt_orphans()?;
    let mut line = Line::open()?;
    let _cleanup = Cleanup;
    if let Err(error) = converse(&mut line) {
        // If this fails too, the master is gone, and there is nobody to tell.
        line.send(&[Report::Goodbye(format!("{error:#}"))]).ok();
    }
    Ok(())
}

/// Leaves no process behind, even after a panic.
struct Cleanup;

impl Drop for Cleanup {
    fn drop(&mut self) {
        kill_descendants(&[]);
    }
}

fn converse(line: &mut Line) -> Result<()> {
    let mut signals = Signals::catch(&[SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGXFSZ])?;
    let mut supervisor = loop {
        match line.receive()?.as_deref() {
            Some([]) => {}
            Some([Request::Configure(settings)]) => {
                let resctrl = settings.split_cache.then(Resctrl::locate);
                break Supervisor::new(*settings, Launcher::new(signals.caught())?, resctrl)?;
            }
            Some(_) => bail!("the master did not begin by configuring the agent"),
            None => return Ok(()),
        }
    };
    let ending = supervise(line, &mut signals, &mut supervisor);
    supervisor.wind_down();
    ending
}

fn supervise(line: &mut Line, signals: &mut Signals, supervisor: &mut Supervisor) -> Result<()> {
    loop {
        line.send(&supervisor.take_reports())?;
        let mut sources =
            [PollFd::new(&line.input, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        wait(
            &mut sources,
            supervisor.next_duty().map(|duty| duty.saturating_duration_since(Instant::now())),
        )?;
        let [requested, signalled] = sources.map(|source| !source.revents().is_empty());

        if signalled {
            let pending = signals.pending();
            // A batch system signals the agent and its jobs together, and those jobs have not failed.
            if let Some(signal) =
                pending.iter().find(|&&signal| signal != SIGCHLD && signal != SIGXFSZ)
            {
                bail!(
                    "it received {}",
                    signal_hook::low_level::signal_name(*signal).unwrap_or("a signal")
                );
            }
            supervisor.collect_ended();
            // The master can think while the next job is being started.
            line.send(&supervisor.take_reports())?;
        }
        if requested {
            let Some(requests) = line.receive()? else { return Ok(()) };
            requests.into_iter().for_each(|request| supervisor.obey(request));
        }
        supervisor.do_duties();
        supervisor.brief_guardian();
    }
}

/// The agent's end of the protocol. Unbuffered, so that `poll` tells the truth.
struct Line {
    input: File,
    output: File,
    decoder: Decoder<Request>,
}

impl Line {
    fn open() -> Result<Self> {
        let input = io::stdin().as_fd().try_clone_to_owned()?.into();
        let mut output: File = io::stdout().as_fd().try_clone_to_owned()?.into();
        output.write_all(GREETING.as_bytes())?;
        Ok(Self { input, output, decoder: Decoder::after("") })
    }

    fn receive(&mut self) -> Result<Option<Vec<Request>>> {
        self.decoder.receive(&self.input).context("cannot understand the master")
    }

    fn send(&mut self, reports: &[Report]) -> io::Result<()> {
        let mut bytes = Vec::new();
        reports.iter().for_each(|report| encode(report, &mut bytes));
        self.output.write_all(&bytes)
    }
}
