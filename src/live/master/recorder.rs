//! Writes measurements to the store on a thread of its own, so that a busy store delays no job.

use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;

use crate::model::Measurement;
use crate::store::Home;
use crate::store::measurements::Store;

/// Each write costs a few syncs, so rows are gathered for this long.
const GATHERING: Duration = Duration::from_secs(5);

pub struct Recorder {
    rows: Sender<Measurement>,
    /// Dropping it ends the gathering.
    patience: Sender<()>,
    writer: JoinHandle<Result<()>>,
}

impl Recorder {
    pub fn start(home: Home) -> Self {
        let ((rows, arrivals), (patience, hurry)) = (mpsc::channel(), mpsc::channel());
        let writer = thread::spawn(move || {
            let mut store = Store::open(&home)?;
            let mut outcome = Ok(());
            for first in &arrivals {
                hurry.recv_timeout(GATHERING).ok();
                let gathered = Vec::from_iter([first].into_iter().chain(arrivals.try_iter()));
                // A store that fails once may work again, so every batch of rows gets its try.
                outcome = outcome.and(store.record(&gathered));
            }
            outcome
        });
        Self { rows, patience, writer }
    }

    pub fn record(&self, row: Measurement) {
        // A writer that has given up says why in `finish`.
        self.rows.send(row).ok();
    }

    pub fn finish(self) -> Result<()> {
        drop((self.rows, self.patience));
        self.writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
