//! The master: feeds the scheduler what the agent reports, and carries out what it decides.

mod batch;
mod link;
mod recorder;

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGXFSZ};
use rustix::event::{PollFd, PollFlags};

pub use self::batch::{BatchRun, Ending};
pub use self::link::Link;
pub use self::recorder::Recorder;
use super::protocol::{Report, Request, StartOrder};
use super::{JOB_VARIABLE, Notice, Output};
use crate::linux::process::{Pid, Signal, all_processes, stop_family};
use crate::linux::signals::{Signals, wait};
use crate::model::{
    Action, Allocation, AttemptId, CacheShare, Event, Exit, JobId, NodeId, Outcome, Sample, Seconds,
};
use crate::report::say;
use crate::scheduler::Scheduler;

pub const ONLY_NODE: NodeId = NodeId(0);

/// Why a run ended before all its jobs had.
#[derive(Debug)]
pub enum Cut {
    /// By a signal, or because nobody reads the output any more.
    Interrupted,
    /// By something that went wrong, in words for the user.
    Broken(String),
}

/// What jobs are run for: it knows their commands, and keeps what comes of them.
pub(super) trait Purpose {
    fn order(&self, attempt: AttemptId, allocation: &Allocation) -> StartOrder;
    /// `output` is that of an attempt that `action` concludes. Returns news for the scheduler.
    fn witness(&mut self, now: Seconds, action: Action, output: Output) -> Vec<Event>;
    /// Nothing more can be written. Returns what to tell the user at the end.
    fn cannot_write(&mut self, error: &str) -> String;
    /// Puts what was witnessed on disk.
    fn commit(&mut self) -> io::Result<()> {
        Ok(())
    }
    fn sampled(&mut self, _now: Seconds, _job: JobId, _sample: &Sample) -> Option<Event> {
        None
    }
    fn noticed(&mut self, _job: JobId, _notice: Notice) {}
    fn warn(&mut self, message: String) {
        say(message);
    }
    /// The shell is about to take the terminal.
    fn step_aside(&self) {}
}

/// Called before the run's folder is made, so that no signal leaves half of one.
pub fn catch_signals() -> io::Result<Signals> {
    // With SIGXFSZ caught, a file size limit is an error to report and not a sudden death.
    Signals::catch(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGXFSZ])
}

/// Runs the scheduler's jobs until each has a verdict.
pub(super) fn drive(
    scheduler: Scheduler<'_>,
    link: &mut Link,
    signals: &mut Signals,
    purpose: &mut dyn Purpose,
) -> io::Result<Option<Cut>> {
    let mut master = Master {
        scheduler,
        link,
        signals,
        purpose,
        began: Instant::now(),
        timer: Seconds::NEVER,
        attempts: BTreeMap::new(),
        cut: None,
    };
    if master.link.cache_lost {
        master.tell(Event::CacheLost { node: ONLY_NODE });
    }
    loop {
        master.act();
        if master.scheduler.is_finished() {
            return Ok(master.cut);
        }
        master.listen()?;
    }
}

/// Kills what is left of a run whose master and agent were killed together.
pub fn end_survivors(run: &str) {
    let prefix = format!("{run}/");
    let mut survivors = all_processes();
    survivors.retain(|process| {
        process.variable(JOB_VARIABLE).is_some_and(|mark| mark.starts_with(&prefix))
    });
    stop_family(&survivors).into_iter().for_each(|survivor| survivor.signal(Signal::KILL));
}

struct Master<'run> {
    scheduler: Scheduler<'run>,
    link: &'run mut Link,
    signals: &'run mut Signals,
    purpose: &'run mut dyn Purpose,
    began: Instant,
    timer: Seconds,
    /// Those that have started and have no verdict yet, with their output once they have ended.
    attempts: BTreeMap<AttemptId, Output>,
    cut: Option<Cut>,
}

impl Master<'_> {
    fn now(&self) -> Seconds {
        self.began.elapsed().into()
    }

    fn tell(&mut self, event: Event) {
        self.scheduler.handle(self.now(), event);
    }

    /// What was learned goes in before anything is decided, and what has ended is on disk before
    /// anything else starts.
    fn act(&mut self) {
        let now = self.now();
        self.scheduler.consequences().into_iter().for_each(|action| self.carry_out(now, action));
        if let Err(error) = self.purpose.commit() {
            self.stop_starting(&error.to_string());
        }
        let now = self.now();
        self.scheduler.decide(now).into_iter().for_each(|action| self.carry_out(now, action));
        self.link.flush();
        // A failure shows again at the next flush.
        self.purpose.commit().ok();
    }

    fn carry_out(&mut self, now: Seconds, action: Action) {
        let mut output = Output::default();
        match action {
            Action::Start { attempt, ref allocation, .. } => {
                self.attempts.insert(attempt, output);
                self.link.queue(&Request::Start(self.purpose.order(attempt, allocation).into()));
            }
            Action::Regrant { attempt, ref allocation, .. } => {
                if let Some(cpus) = allocation.cpus.clone() {
                    self.link.queue(&Request::SetCpus { attempt, cpus });
                }
                let class = allocation.cache.and_then(CacheShare::class);
                self.link.queue(&Request::SetCache { attempt, class });
                self.link.queue(&Request::SetDuty { attempt, duty: allocation.duty });
            }
            Action::Switch { attempt, allocation: Some(ref allocation) } => {
                if let Some(cpus) = allocation.cpus.clone() {
                    self.link.queue(&Request::SetCpus { attempt, cpus });
                }
                self.link.queue(&Request::Resume(attempt));
            }
            Action::Pause { attempt, .. } | Action::Switch { attempt, allocation: None } => {
                self.link.queue(&Request::Pause(attempt))
            }
            Action::Resume { attempt } => self.link.queue(&Request::Resume(attempt)),
            Action::Kill { attempt } => self.link.queue(&Request::Kill(attempt)),
            Action::Checkpoint { attempt, cause } => {
                self.link.queue(&Request::Checkpoint { attempt, stops: cause.stops() })
            }
            Action::Conclude { attempt, .. } => {
                output = self.attempts.remove(&attempt).unwrap_or_default()
            }
            Action::SetTimer(time) => self.timer = time,
            Action::Learn(_)
            | Action::Acknowledge { .. }
            | Action::Judge { .. }
            | Action::Drop { .. }
            | Action::Forecast(_) => {}
        }
        for event in self.purpose.witness(now, action, output) {
            self.scheduler.handle(now, event);
        }
    }

    /// Waits for something to happen, and tells the scheduler of it.
    fn listen(&mut self) -> io::Result<()> {
        let standard_output = io::stdout();
        let mut sources = vec![PollFd::new(self.signals, PollFlags::IN)];
        sources.extend(self.link.sources());
        let watch_reader = !matches!(self.cut, Some(Cut::Interrupted));
        // Asking for nothing still reports a pipe whose reader has gone.
        sources.extend(watch_reader.then(|| PollFd::new(&standard_output, PollFlags::empty())));
        wait(
            &mut sources,
            self.timer.is_finite().then(|| (self.timer - self.now()).to_duration()),
        )?;
        let ready: Vec<bool> = sources.iter().map(|source| !source.revents().is_empty()).collect();

        if ready[1] {
            match self.link.receive() {
                Ok(reports) => reports.into_iter().for_each(|report| self.on_report(report)),
                Err(error) => self.on_agent_lost(&format!("{error:#}")),
            }
        }
        if watch_reader && ready.last() == Some(&true) {
            self.interrupt();
        }
        for signal in if ready[0] { self.signals.pending() } else { Vec::new() } {
            match signal {
                SIGTSTP => self.suspend()?,
                SIGXFSZ => {}
                _ => self.interrupt(),
            }
        }
        Ok(())
    }

    fn on_report(&mut self, report: Report) {
        match report {
            Report::Ready { .. } => {}
            Report::Sampled { conditions, samples } => {
                self.tell(Event::NodeChanged { node: ONLY_NODE, conditions });
                for (attempt, sample) in samples {
                    let news = self.purpose.sampled(self.now(), attempt.job, &sample);
                    self.tell(Event::Sampled { attempt, sample });
                    news.into_iter().for_each(|event| self.tell(event));
                }
            }
            Report::Ended { attempt, outcome, output } => {
                self.attempts.insert(attempt, output);
                self.tell(Event::Ended { attempt, outcome });
            }
            Report::Answered { attempt, answer } => self.tell(Event::Answered { attempt, answer }),
            Report::Noticed { attempt, notice } => self.purpose.noticed(attempt.job, notice),
            Report::CannotLog(error) => self.stop_starting(&error),
            Report::CacheLost(cause) => {
                self.link.cache_lost = true;
                self.purpose.warn(format!("jobs share the whole cache from now on: {cause}"));
                self.tell(Event::CacheLost { node: ONLY_NODE });
            }
            Report::Goodbye(cause) => self.on_agent_lost(&cause),
        }
    }

    fn stop_starting(&mut self, error: &str) {
        if self.cut.is_none() {
            self.cut = Some(Cut::Broken(self.purpose.cannot_write(error)));
            self.tell(Event::Drain);
        }
    }

    fn on_agent_lost(&mut self, cause: &str) {
        self.link.hang_up();
        self.cut.get_or_insert(Cut::Broken(format!("lost the agent that runs the jobs: {cause}")));
        self.tell(Event::Interrupt);
        for attempt in Vec::from_iter(self.attempts.keys().copied()) {
            self.tell(Event::Ended { attempt, outcome: Outcome::unmeasured(Exit::Lost) });
        }
    }

    /// The first time jobs get time to checkpoint or to end by themselves, and the second time they do not.
    fn interrupt(&mut self) {
        if let Some(Cut::Interrupted) = self.cut.replace(Cut::Interrupted) {
            self.attempts.keys().for_each(|&attempt| self.link.queue(&Request::Kill(attempt)));
        }
        self.tell(Event::Interrupt);
    }

    /// Pauses the jobs, and stops this process until the shell continues it.
    fn suspend(&mut self) -> io::Result<()> {
        self.tell(Event::Suspended);
        self.act();
        while self.link.has_backlog() {
            self.listen()?;
            self.link.flush();
        }
        self.purpose.step_aside();
        Pid::this().signal(Signal::STOP);
        self.tell(Event::Continued);
        Ok(())
    }
}
