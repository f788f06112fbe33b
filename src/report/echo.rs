//! Passes the jobs' output on from their logs, standard output and standard error each to its own.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::words;
use crate::live::Output;
use crate::live::agent::log::{error_path, sealed_path};
use crate::model::{Action, Answer, AttemptId, JobId, Status};
use crate::store::runs::Roster;

/// A line that is longer than this is tagged in pieces.
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Echoing {
    Off,
    /// Each job's output in one piece, when it ends.
    Grouped,
    /// Grouped, and in the order in which the jobs are listed.
    InOrder,
    /// Line by line as it comes, after the job's name.
    Tagged,
}

#[derive(Clone, Copy)]
enum Stream {
    Standard = 0,
    Error = 1,
}

/// A part of a log.
struct Excerpt {
    attempt: AttemptId,
    stream: Stream,
    path: PathBuf,
    range: Range<u64>,
}

pub struct Echo {
    roster: Arc<Roster>,
    echoing: Echoing,
    streams: [File; 2],
    /// A progress display would draw over a last line that has no end.
    end_lines: bool,
    due: VecDeque<Excerpt>,
    /// The next job in the list, and the output of later ones that have ended.
    turn: JobId,
    early: BTreeMap<JobId, Vec<Excerpt>>,
    /// How much of each stream of the running attempts has been shown.
    followed: BTreeMap<AttemptId, [u64; 2]>,
    /// The standard output so far of each job that has a checkpoint, which later attempts add to.
    continued: BTreeMap<JobId, Vec<Excerpt>>,
    failure: Option<io::Error>,
}

impl Echo {
    pub fn new(roster: Arc<Roster>, echoing: Echoing, end_lines: bool) -> io::Result<Self> {
        // Copies of the descriptors, so that a write that blocks holds no lock that others need.
        let streams = [
            io::stdout().as_fd().try_clone_to_owned()?.into(),
            io::stderr().as_fd().try_clone_to_owned()?.into(),
        ];
        let (due, early, followed, continued) = Default::default();
        Ok(Self {
            roster,
            echoing,
            streams,
            end_lines,
            due,
            turn: JobId(0),
            early,
            followed,
            continued,
            failure: None,
        })
    }

    pub fn apply(&mut self, action: &Action, output: Output) {
        match (self.echoing, action) {
            (Echoing::Off, _) => {}
            (Echoing::Tagged, Action::Start { attempt, .. }) => {
                self.followed.insert(*attempt, [0, 0]);
            }
            (
                Echoing::Grouped | Echoing::InOrder,
                Action::Acknowledge { attempt, answer: Answer::Saved(_), .. },
            ) => {
                self.continued.entry(attempt.job).or_default();
            }
            (_, &Action::Conclude { attempt, status, retry, .. }) => {
                // The output of an attempt that will be made again would be there twice.
                let earlier = self.continued.remove(&attempt.job);
                let whole = earlier.is_some()
                    || self.echoing == Echoing::Tagged
                    || !retry && status != Status::Cancelled;
                let [standard, error] = self.followed.remove(&attempt).unwrap_or_default();
                let log = self.roster.log(attempt);
                let (errors, start) = if output.apart {
                    (sealed_path(&log), 0)
                } else {
                    (log.clone(), output.standard)
                };
                let parts = [
                    (Stream::Standard, log, standard..if whole { output.standard } else { 0 }),
                    (Stream::Error, errors, start + error..start + output.error),
                ];
                let mut excerpts: Vec<Excerpt> = parts
                    .into_iter()
                    .map(|(stream, path, range)| Excerpt { attempt, stream, path, range })
                    .filter(|excerpt| !excerpt.range.is_empty())
                    .collect();
                if let Some(mut earlier) = earlier {
                    earlier.append(&mut excerpts);
                    excerpts = earlier;
                    if retry {
                        let standard =
                            excerpts.extract_if(.., |part| matches!(part.stream, Stream::Standard));
                        self.continued.insert(attempt.job, standard.collect());
                    }
                }
                if self.echoing == Echoing::InOrder && !retry {
                    self.take_turn(attempt.job, excerpts)
                } else {
                    self.due.extend(excerpts)
                }
            }
            (Echoing::InOrder, Action::Drop { job, .. }) => self.take_turn(*job, Vec::new()),
            _ => {}
        }
    }

    fn take_turn(&mut self, job: JobId, excerpts: Vec<Excerpt>) {
        self.early.insert(job, excerpts);
        while let Some(listing) = self.roster.jobs.get(self.turn) {
            match self.early.remove(&self.turn) {
                Some(excerpts) => self.due.extend(excerpts),
                None if listing.earlier.is_some() => {}
                None => break,
            }
            self.turn.0 += 1;
        }
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn print_due(&mut self) {
        while let Some(excerpt) = self.due.pop_front() {
            self.print(&excerpt, true);
        }
    }

    pub fn is_following(&self) -> bool {
        !self.followed.is_empty()
    }

    pub fn has_news(&self) -> bool {
        !self.news().is_empty()
    }

    /// Shows the whole lines that running jobs have written since last time.
    pub fn follow(&mut self) {
        for excerpt in self.news() {
            let shown = self.print(&excerpt, false);
            self.followed.entry(excerpt.attempt).or_default()[excerpt.stream as usize] += shown;
        }
    }

    fn news(&self) -> Vec<Excerpt> {
        let length = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.len());
        let mut news = Vec::new();
        for (&attempt, shown) in &self.followed {
            let log = self.roster.log(attempt);
            // Standard error is moved away before it is appended to the log, so if it is still
            // there afterwards, all that was measured of the log is standard output.
            let (Some(standard), Some(error)) = (length(&log), length(&error_path(&log))) else {
                continue;
            };
            for (stream, path, end) in
                [(Stream::Error, error_path(&log), error), (Stream::Standard, log, standard)]
            {
                news.push(Excerpt { attempt, stream, path, range: shown[stream as usize]..end });
            }
        }
        news.retain(|excerpt| !excerpt.range.is_empty());
        news
    }

    /// Returns how many bytes of the log were shown.
    fn print(&mut self, excerpt: &Excerpt, is_last: bool) -> u64 {
        let printed = File::open(&excerpt.path).and_then(|mut log| {
            log.seek(SeekFrom::Start(excerpt.range.start))?;
            if self.echoing == Echoing::Tagged {
                self.tag(&log, excerpt, is_last)
            } else {
                self.copy(&log, excerpt)
            }
        });
        printed.unwrap_or_else(|error| {
            // A job may end, and its files move, between looking and opening.
            if is_last || error.kind() != io::ErrorKind::NotFound {
                self.failure.get_or_insert(error);
            }
            0
        })
    }

    fn copy(&self, log: &File, excerpt: &Excerpt) -> io::Result<u64> {
        let mut stream = &self.streams[excerpt.stream as usize];
        let copied = io::copy(&mut log.take(excerpt.range.end - excerpt.range.start), &mut stream)?;
        let mut last = *b"\n";
        if self.end_lines
            && stream.is_terminal()
            && log.read_at(&mut last, excerpt.range.end - 1).is_ok()
            && last != *b"\n"
        {
            stream.write_all(b"\n")?;
        }
        Ok(copied)
    }

    fn tag(&self, log: &File, excerpt: &Excerpt, is_last: bool) -> io::Result<u64> {
        let tag = words::printable(&self.roster.jobs[excerpt.attempt.job].name);
        let mut lines = BufReader::new(log.take(excerpt.range.end - excerpt.range.start));
        let mut stream = BufWriter::new(&self.streams[excerpt.stream as usize]);
        let (mut line, mut shown) = (Vec::new(), 0);
        loop {
            line.clear();
            let length = lines.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
            if length == 0 || !(is_last || length == LONGEST_LINE || line.ends_with(b"\n")) {
                return stream.flush().map(|()| shown);
            }
            write!(stream, "{tag}\t")?;
            stream.write_all(line.strip_suffix(b"\n").unwrap_or(&line))?;
            stream.write_all(b"\n")?;
            shown += length;
        }
    }

    /// The first thing that went wrong.
    pub fn finish(self) -> io::Result<()> {
        self.failure.map_or(Ok(()), Err)
    }
}
