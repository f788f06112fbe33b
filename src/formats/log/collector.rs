//! Gathers a log's jobs, under the rules that hold for every format.

use super::lines::{CUT_SHORT, Lines};
use super::notes::{Cause, Notes};
use crate::formats::InputError;
use crate::model::{Log, LoggedJob, Seconds};

const MOST_JOBS: usize = 10_000_000;
pub const MOST_CORES: u32 = 100_000_000;
/// Over 30,000 years, and still exact to a millisecond.
pub const LONGEST_TIME: Seconds = Seconds(1e12);

/// One record in so many may be malformed. With more, the log is likely being read wrongly.
const RECORDS_FOR_EACH_MALFORMED: usize = 20;
/// From so many malformed records on, the rest of the log is not waited for.
const MANY_MALFORMED: usize = 10_000;

pub struct Collector {
    /// Until `finish`, its jobs are in the file's order and on the file's clock.
    pub log: Log,
    pub notes: Notes,
    drop_unestimated: bool,
    /// The error of the first malformed record, and how many there are.
    malformed: Option<(InputError, usize)>,
}

impl Collector {
    pub fn new(drop_unestimated: bool) -> Self {
        Self { log: Log::default(), notes: Notes::default(), drop_unestimated, malformed: None }
    }

    /// Why the filter of the published figures leaves a job out, if it is on and does.
    pub fn filtered(&self, run: Seconds, estimate: Seconds) -> Option<Cause> {
        match self.drop_unestimated {
            true if run.0 <= 0.0 => Some(Cause::NoRunTime),
            true if !estimate.is_finite() => Some(Cause::NoEstimate),
            _ => None,
        }
    }

    /// Counts a record that cannot be read. `lines` is at that record or just past it.
    pub fn skip(&mut self, error: InputError, lines: &Lines) -> Result<(), InputError> {
        // There is no telling how many records are missing after a cut.
        if error.problem.starts_with(CUT_SHORT) {
            return Err(error);
        }
        self.notes.add(Cause::Malformed, error.origin.line.unwrap_or_default());
        let (_, count) = self.malformed.get_or_insert((error, 0));
        *count += 1;
        if *count >= MANY_MALFORMED { self.check_malformed(lines) } else { Ok(()) }
    }

    /// Refuses a log of which too much is malformed, with the error of the first such record.
    pub fn check_malformed(&self, lines: &Lines) -> Result<(), InputError> {
        match &self.malformed {
            Some((first, count)) if count * RECORDS_FOR_EACH_MALFORMED > lines.records() => {
                let mut error = first.clone();
                if *count > 1 {
                    error.problem += &format!(" ({count} records are malformed, too many to skip)");
                }
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// Keeps the job whose record begins on `line`.
    pub fn add(
        &mut self,
        mut job: LoggedJob,
        line: usize,
        lines: &Lines,
    ) -> Result<(), InputError> {
        if self.log.jobs.len() == MOST_JOBS {
            return Err(lines.error("the log has over 10,000,000 jobs", "take a shorter period"));
        }
        if !job.estimate.is_finite() {
            self.notes.add(Cause::EstimateMissing, line);
        } else if job.run > job.estimate && self.drop_unestimated {
            job.run = job.estimate;
            self.notes.add(Cause::RunClipped, line);
        } else if job.run > job.estimate {
            self.notes.add(Cause::RanPastEstimate, line);
        }
        self.log.jobs.push(job);
        Ok(())
    }

    pub fn finish(mut self) -> (Log, Notes) {
        let jobs = &mut self.log.jobs;
        if !jobs.is_sorted_by_key(|job| job.submit) {
            // Stable, and it needs room for the keys alone.
            jobs.sort_by_cached_key(|job| job.submit);
        }
        let first = jobs.first().map_or(Seconds::ZERO, |job| job.submit);
        jobs.iter_mut().for_each(|job| job.submit -= first);
        jobs.shrink_to_fit();
        (self.log, self.notes)
    }
}
