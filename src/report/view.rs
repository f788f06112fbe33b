//! The live view of a run. It has a thread of its own, so that a slow reader holds up no job.

use std::io::{self, IsTerminal};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::echo::{Echo, Echoing};
use super::progress::Progress;
use super::remedies::Step;
use super::{say, words};
use crate::live::{Notice, Output};
use crate::model::{Action, CacheReason, JobId, Reason, Seconds, Standing};
use crate::store::runs::Roster;

const REFRESH: Duration = Duration::from_millis(200);
/// A thousand jobs of one app need not each give the same warning.
const NOTICES_OF_A_KIND: usize = 3;

const MOST_REMEDIES: usize = 20;

enum Update {
    Step(Seconds, Box<Action>, Output),
    Warning(String),
    StepAside(Sender<()>),
}

pub struct View {
    roster: Arc<Roster>,
    updates: Sender<Update>,
    finished: Receiver<io::Result<()>>,
    /// When this is off, only output is worth waking the thread for.
    follows_everything: bool,
    notices: Vec<Discriminant<Notice>>,
    /// It has yet to say that the cache is left alone.
    explains_cache: bool,
    remedies_left: usize,
}

impl View {
    pub fn start(roster: Arc<Roster>, echoing: Echoing, quiet: bool) -> io::Result<Self> {
        let progress =
            (!quiet && io::stderr().is_terminal()).then(|| Progress::new(roster.clone()));
        let follows_everything =
            progress.is_some() || matches!(echoing, Echoing::InOrder | Echoing::Tagged);
        let screen =
            Screen { echo: Echo::new(roster.clone(), echoing, progress.is_some())?, progress };
        let (updates, inbox) = mpsc::channel();
        let (finish, finished) = mpsc::channel();
        thread::spawn(move || finish.send(screen.serve(&inbox)));
        Ok(Self {
            roster,
            updates,
            finished,
            follows_everything,
            notices: Vec::new(),
            explains_cache: !quiet,
            remedies_left: if quiet { 0 } else { MOST_REMEDIES },
        })
    }

    /// `output` is that of an attempt that `action` concludes.
    pub fn show(&mut self, at: Seconds, action: Action, output: Output) {
        if let Action::Start {
            reason: Reason { cache: Some(why @ CacheReason::LeftAlone), .. },
            ..
        } = action
            && std::mem::take(&mut self.explains_cache)
        {
            self.warn(words::cache(why).to_owned());
        }
        self.explain_remedy(at, &action);
        let is_continued =
            action.job().is_some_and(|job| self.roster.jobs[job].checkpoints.is_some());
        if self.follows_everything || is_continued || output != Output::default() {
            self.send(Update::Step(at, action.into(), output));
        }
    }

    /// That a target cannot be met, or a checkpoint not be had, is said even when little else is.
    fn explain_remedy(&mut self, at: Seconds, action: &Action) {
        let roster = &self.roster;
        let step =
            || Step::new(at, action, |job| roster.job_name(job), |node| roster.node_name(node));
        let Some(step) = action.is_remedial().then(step).flatten() else { return };
        let left = self.remedies_left;
        self.remedies_left = left.saturating_sub(1);
        match action {
            Action::Judge { standing: Standing::Unmet { .. }, .. } | Action::Acknowledge { .. } => {
                self.warn(step.text())
            }
            _ if left == 1 => self.warn(format!(
                "{}\n  further steps are only in the journal, and in --json",
                step.text()
            )),
            _ if left > 0 => self.warn(step.text()),
            _ => {}
        }
    }

    pub fn notice(&mut self, job: JobId, notice: Notice) {
        let kind = discriminant(&notice);
        if self.notices.iter().filter(|&&given| given == kind).count() < NOTICES_OF_A_KIND {
            self.notices.push(kind);
            self.warn(format!(
                "{} {}",
                words::label(&self.roster.jobs[job].name),
                words::notice(&notice)
            ));
        }
    }

    pub fn warn(&self, warning: String) {
        self.send(Update::Warning(warning));
    }

    /// Clears the progress display, before the shell takes the terminal.
    pub fn step_aside(&self) {
        let (done, waiting) = mpsc::channel();
        self.send(Update::StepAside(done));
        waiting.recv_timeout(REFRESH).ok();
    }

    /// The result arrives once everything has been shown.
    pub fn close(self) -> Receiver<io::Result<()>> {
        self.finished
    }

    fn send(&self, update: Update) {
        // The thread lasts until the view is closed.
        self.updates.send(update).ok();
    }
}

struct Screen {
    echo: Echo,
    progress: Option<Progress>,
}

impl Screen {
    fn serve(mut self, inbox: &Receiver<Update>) -> io::Result<()> {
        let mut refreshed = Instant::now();
        loop {
            let animated = self.progress.is_some() || self.echo.is_following();
            let patience =
                if animated { REFRESH.saturating_sub(refreshed.elapsed()) } else { Duration::MAX };
            match inbox.recv_timeout(patience) {
                Ok(Update::Step(at, action, output)) => self.step(at, &action, output),
                Ok(Update::Warning(warning)) => {
                    self.clear_progress();
                    say(warning);
                }
                Ok(Update::StepAside(done)) => {
                    self.clear_progress();
                    refreshed = Instant::now();
                    done.send(()).ok();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if refreshed.elapsed() >= REFRESH {
                refreshed = Instant::now();
                self.refresh();
            }
        }
        self.clear_progress();
        self.echo.finish()
    }

    fn step(&mut self, at: Seconds, action: &Action, output: Output) {
        if let Some(progress) = &mut self.progress {
            progress.apply(at, action);
        }
        self.echo.apply(action, output);
        if self.echo.has_due() {
            self.clear_progress();
            self.echo.print_due();
        }
    }

    fn refresh(&mut self) {
        if self.echo.has_news() {
            self.clear_progress();
            self.echo.follow();
        }
        if let Some(progress) = &mut self.progress {
            progress.draw();
        }
    }

    /// It comes back at the next refresh.
    fn clear_progress(&mut self) {
        if let Some(progress) = &mut self.progress {
            progress.clear();
        }
    }
}
