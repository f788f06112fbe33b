//! Writes measurements to the store on a thread of its own, so that a busy store delays no job.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::Cut;
use crate::linux::limits::spawn_thread;
use crate::linux::signals::{ENDING, Signals};
use crate::model::Measurement;
use crate::report::say;
use crate::store::Home;
use crate::store::measurements::Store;

/// Each write costs a few syncs, so rows are gathered for this long.
const GATHERING: Duration = Duration::from_secs(5);
/// A longer wait for the store at the end of a run is explained.
const UNREMARKABLE: Duration = Duration::from_secs(2);
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

pub struct Recorder {
    rows: Sender<Measurement>,
    /// Dropping it ends the gathering.
    patience: Sender<()>,
    outcome: Receiver<Result<()>>,
}

impl Recorder {
    pub fn start(home: Home) -> Result<Self> {
        let ((rows, arrivals), (patience, hurry)) = (mpsc::channel(), mpsc::channel());
        let write = move || {
            let mut store = Store::open(&home)?;
            let mut outcome = Ok(());
            for first in &arrivals {
                hurry.recv_timeout(GATHERING).ok();
                let gathered = Vec::from_iter([first].into_iter().chain(arrivals.try_iter()));
                // A store that fails once may work again, so every batch of rows gets its try.
                outcome = outcome.and(store.record(&gathered));
            }
            outcome
        };
        let (report, outcome) = mpsc::channel();
        spawn_thread(move || report.send(write()))?;
        Ok(Self { rows, patience, outcome })
    }

    pub fn record(&self, row: Measurement) {
        // A writer that has given up says why in `finish`.
        self.rows.send(row).ok();
    }

    /// Waits until the rows are written, or until a signal interrupts the run.
    pub fn finish(self, signals: &mut Signals, cut: &mut Option<Cut>) -> Result<()> {
        drop((self.rows, self.patience));
        let mut explain_at = Some(Instant::now() + UNREMARKABLE);
        loop {
            match self.outcome.recv_timeout(BETWEEN_LOOKS) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => bail!("their writer has crashed"),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if signals.pending().iter().any(|signal| ENDING.contains(signal)) {
                *cut = Some(Cut::Interrupted);
                bail!("the wait for the store was interrupted");
            }
            if explain_at.take_if(|due| *due <= Instant::now()).is_some() {
                say(
                    "the jobs have ended, but the measurement store is busy; Ctrl-C leaves without saving to it",
                );
            }
        }
    }
}
