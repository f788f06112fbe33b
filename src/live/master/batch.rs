//! The run of a batch: what is recorded, learned and shown of it.

use std::io;
use std::time::Duration;

use libc::{SIGTSTP, SIGUSR1, SIGXFSZ};

use super::{Cut, Drive, Master, Purpose, Readiness, Recorder};
use crate::formats::batch::{InputSizes, JobSpec};
use crate::learn::Knowledge;
use crate::linux::process::{Pid, Signal};
use crate::linux::signals::Signals;
use crate::live::order::Papers;
use crate::live::protocol::StartOrder;
use crate::live::{Notice, Output, Venue};
use crate::model::{Action, Allocation, AttemptId, Event, IdVec, JobId, Seconds};
use crate::report::View;
use crate::scheduler::Scheduler;
use crate::store::runs::{Journal, Ledger};

pub struct BatchRun<'batch> {
    pub knowledge: Knowledge<'batch>,
    pub specs: &'batch IdVec<JobId, JobSpec>,
    pub readiness: Readiness<'batch>,
    pub venue: Venue<'batch>,
    pub journal: Journal,
    pub ledger: Ledger,
    pub recorder: Recorder,
    pub view: View,
}

pub struct Ending {
    pub ledger: Ledger,
    pub cut: Option<Cut>,
    /// What could not be saved.
    pub warnings: Vec<String>,
}

impl Purpose for BatchRun<'_> {
    fn order(&self, attempt: AttemptId, allocation: &Allocation) -> StartOrder {
        let roster = &self.ledger.roster;
        let papers = Papers {
            mark: format!("{}/{}", roster.id(), attempt.job.0 + 1),
            log: roster.log(attempt),
            checkpoints: roster.checkpoints(attempt.job),
        };
        self.venue.order(&self.specs[attempt.job], attempt, allocation, papers)
    }

    fn witness(&mut self, now: Seconds, action: Action, output: Output) -> Vec<Event> {
        let mut news = Vec::new();
        if let Action::Learn(lesson) = &action {
            let row;
            (row, news) = self.knowledge.learn(lesson);
            self.recorder.record(row);
        }
        let mut sizes = InputSizes::default();
        for job in self.readiness.follow(&action) {
            news.extend(self.knowledge.resize(job, sizes.measure(&self.specs[job])));
        }
        self.journal.append(now, &action);
        self.ledger.apply(now, &action);
        self.view.show(now, action, output);
        news
    }

    fn cannot_write(&mut self, error: &str) -> String {
        self.view.warn(format!("starting no more jobs: {error}"));
        let folder = self.ledger.roster.path.display();
        format!(
            "cannot write to {folder}, so output may be missing: {error}\n  help: {}",
            crate::formats::file_remedy_from_text(error)
        )
    }

    fn commit(&mut self) -> io::Result<()> {
        self.journal.flush()
    }

    fn noticed(&mut self, job: JobId, notice: Notice) {
        self.view.notice(job, notice);
    }

    fn warn(&mut self, message: String) {
        self.view.warn(message);
    }

    fn step_aside(&self) {
        self.view.step_aside();
    }
}

impl BatchRun<'_> {
    pub fn run(mut self, scheduler: Scheduler<'_>, mut master: Master) -> io::Result<Ending> {
        let mut drives = [Drive::new(scheduler, &mut self, None)];
        master.drive(&mut drives)?;
        let [Drive { cut, .. }] = drives;
        master.fleet.hang_up();
        Ok(self.finish(master.signals, cut))
    }

    fn finish(self, mut signals: Signals, mut cut: Option<Cut>) -> Ending {
        let Self { journal, mut ledger, recorder, view, .. } = self;
        ledger.close();
        let mut warnings = Vec::new();
        if let Err(error) = journal.close() {
            warnings.push(format!(
                "the journal in {} is incomplete, so --resume may repeat jobs: {error}",
                ledger.roster.path.display()
            ));
        }
        if let Err(error) = recorder.finish() {
            warnings.push(format!("this run's measurements were not saved: {error:#}"));
        }
        // A slow reader may keep the output waiting for as long as it likes, unless the user objects.
        let draining = view.close();
        let shown = loop {
            match draining.recv_timeout(Duration::from_millis(200)) {
                Ok(shown) => break shown,
                Err(_) if matches!(cut, Some(Cut::Interrupted | Cut::TimeLimit)) => break Ok(()),
                Err(_) => {}
            }
            for signal in signals.pending() {
                match signal {
                    SIGTSTP => Pid::this().signal(Signal::STOP),
                    SIGXFSZ | SIGUSR1 => {}
                    _ => cut = Some(Cut::Interrupted),
                }
            }
        };
        match shown {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => cut = Some(Cut::Interrupted),
            Err(error) => {
                let message = format!(
                    "cannot pass on the jobs' output: {error}\n  help: it is in {}",
                    ledger.roster.path.display()
                );
                cut.get_or_insert(Cut::Broken(message));
            }
        }
        Ending { ledger, cut, warnings }
    }
}
