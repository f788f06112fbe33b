//! The run of a batch: what is recorded, learned and shown of it.

use std::io;

use libc::{SIGTSTP, SIGUSR1, SIGXFSZ};

use super::{Cut, Drive, Master, Purpose, Readiness, Recorder};
use crate::formats::batch::{InputSizes, JobSpec, Stamper, Stamps};
use crate::learn::Knowledge;
use crate::linux::process::{Pid, Signal};
use crate::linux::signals::Signals;
use crate::live::order::AttemptFiles;
use crate::live::protocol::StartOrder;
use crate::live::{Output, RUN_VARIABLE, StartContext};
use crate::model::{
    Action, Allocation, AttemptId, CacheUse, Cores, Event, Exit, IdVec, JobId, Notice, Seconds,
    Status,
};
use crate::report::{Closing, Mishaps, View};
use crate::scheduler::Scheduler;
use crate::store::runs::{Evidence, Journal, Ledger};

pub struct BatchRun<'batch> {
    pub knowledge: Knowledge,
    pub specs: &'batch IdVec<JobId, JobSpec>,
    pub readiness: Readiness,
    pub context: StartContext<'batch>,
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
        let files = AttemptFiles {
            mark: format!("{}/{}", roster.id(), attempt.job.0 + 1),
            log: roster.log(attempt),
            checkpoints: roster.checkpoints(attempt.job),
        };
        let mut order = self.context.order(&self.specs[attempt.job], attempt, allocation, files);
        order.command.environment.push((RUN_VARIABLE.into(), roster.path.clone().into()));
        order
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
        let evidence = self.gather_evidence(&action, output);
        self.journal.append(now, &action, &evidence);
        self.ledger.apply(now, &action, &evidence);
        self.view.show(now, action, &self.ledger);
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
        let flushed = self.journal.flush();
        self.view.release();
        flushed
    }

    fn noticed(&mut self, job: JobId, notice: Notice) {
        self.view.notice(job, notice);
    }

    fn warn(&mut self, message: String) {
        self.view.warn(message);
    }

    fn remark(&mut self, message: String) {
        self.view.remark(message);
    }

    fn step_aside(&self) {
        self.view.step_aside();
    }
}

impl BatchRun<'_> {
    pub fn run(mut self, scheduler: Scheduler, mut master: Master) -> io::Result<Ending> {
        let mut drives = [Drive::new(scheduler, &mut self, None)];
        master.drive(&mut drives)?;
        let [Drive { cut, .. }] = drives;
        master.fleet.hang_up();
        Ok(self.finish(master.signals, cut))
    }

    fn gather_evidence(&self, action: &Action, output: Output) -> Evidence {
        let mut evidence = Evidence { output, stamps: Stamps::default() };
        match *action {
            // Later attempts may build on what the first has read.
            Action::Start { attempt: AttemptId { job, .. }, ref allocation, .. }
                if self.specs[job].has_inputs() && self.ledger.stamps(job).is_empty() =>
            {
                evidence.stamps.inputs =
                    Stamper::default().stamp_inputs(&self.specs[job], allocation.width);
            }
            Action::Conclude {
                attempt: AttemptId { job, .. }, status: Status::Succeeded, ..
            } => {
                let width = self.ledger.width(job).unwrap_or(Cores::ONE);
                let inputs = self.ledger.stamps(job).inputs;
                let stamps = Stamper::default().stamp_outputs(&self.specs[job], width, inputs);
                if !stamps.outputs.is_empty() {
                    evidence.stamps = stamps;
                }
            }
            // No agent is left to say how much it wrote.
            Action::Conclude { attempt, exit: Exit::Lost, .. } => {
                evidence.output = Output::measure(&self.ledger.roster.log(attempt));
            }
            _ => {}
        }
        evidence
    }

    /// The journal stays locked until the output is out, or a resumed run could deliver it too.
    fn finish(self, mut signals: Signals, mut cut: Option<Cut>) -> Ending {
        let Self { mut journal, mut ledger, recorder, view, .. } = self;
        let mut closing = view.close(cut.is_some());
        await_delivery(&mut closing, &mut signals, &mut cut);
        let Mishaps { failures, mut lost } = closing.finish(&mut ledger, cut.is_some());
        for error in failures.into_iter().flatten() {
            if error.kind() == io::ErrorKind::BrokenPipe {
                cut = Some(Cut::Interrupted);
            }
            cut.get_or_insert(Cut::Broken(format!("cannot pass on the jobs' output: {error}")));
        }
        // Where output is not passed on, the logs are all that the user gets.
        if !ledger.roster.header.delivers {
            lost.extend(ledger.lost_logs());
        }
        for job in lost {
            if ledger.has_succeeded(job) {
                let action = Action::Conclude {
                    attempt: AttemptId { job, number: ledger.jobs[job].attempts },
                    status: Status::Failed,
                    exit: Exit::LogLost,
                    retry: false,
                    cache_use: CacheUse::default(),
                };
                journal.append(ledger.makespan, &action, &Evidence::default());
                ledger.apply(ledger.makespan, &action, &Evidence::default());
            }
        }
        ledger.close();

        let mut warnings = Vec::new();
        match journal.close() {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let folder = ledger.roster.path.display();
                cut.get_or_insert(Cut::Broken(format!("{folder} was deleted during the run")));
            }
            Err(error) => warnings.push(format!(
                "the journal in {} is incomplete, so --resume may repeat jobs: {error}",
                ledger.roster.path.display()
            )),
        }
        if let Err(error) = recorder.finish(&mut signals, &mut cut) {
            warnings.push(format!("this run's measurements were not saved: {error:#}"));
        }
        Ending { ledger, cut, warnings }
    }
}

fn await_delivery(closing: &mut Closing, signals: &mut Signals, cut: &mut Option<Cut>) {
    while closing.linger(matches!(cut, Some(Cut::Interrupted | Cut::TimeLimit))) {
        for signal in signals.pending() {
            match signal {
                SIGTSTP => Pid::this().signal(Signal::STOP),
                SIGXFSZ | SIGUSR1 => {}
                _ => *cut = Some(Cut::Interrupted),
            }
        }
        if signals.is_asked_twice() {
            return;
        }
    }
}
