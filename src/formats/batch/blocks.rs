//! `--pipe`: a job for each block of standard input, which it reads as its own.
//!
//! A block is a file in memory until its jobs have ended, so a retry reads it again and no disk has a copy.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use super::arguments::{command_line, parse};
use super::builder::Builder;
use super::cutter::{BlockSize, Cutter, Cutting};
use super::feed::{is_ready_within, standard_input};
use super::form::{piped_input, split};
use super::spec::Run;
use super::{Batch, Feed, Request, Settings};
use crate::formats::InputError;
use crate::formats::text::{origin_of, unreadable};
use crate::model::{Bytes, JobId};

/// Beside a block for each slot, so many wait if they take no more than this.
const MOST_WAITING: (usize, Bytes) = (16, Bytes::mebibytes(64));
/// Each takes a descriptor, and a process usually has 1,024.
const MOST_BLOCKS: usize = 512;
/// So many jobs for each slot may have output that waits for its turn, in their logs.
const MOST_UNDELIVERED: usize = 8;
/// The most that an ordinary user may ask for. It saves most switches between corun and its source.
const PIPE_SIZE: usize = 1 << 20;

pub struct Blocks {
    request: Request<'static>,
    settings: Settings,
    source: String,
    /// A thread cuts the input. It writes a byte to the `bell` for each block, and closes that at the end.
    cut: Receiver<Cut>,
    bell: PipeReader,
    has_ended: bool,
    error: Option<InputError>,
    /// How many jobs there have been.
    jobs: usize,
    held: BTreeMap<JobId, (Arc<File>, Bytes)>,
}

impl Blocks {
    /// Returns once the first block has come, with its jobs.
    pub fn open(
        request: Request<'static>,
        words: &[OsString],
        cutting: Cutting,
    ) -> Result<(Self, Batch), InputError> {
        let (command, lists) = split(words);
        if command.trim_ascii().is_empty() || !lists.is_empty() {
            return Err(command_line().error(
                "--pipe takes one command, and no arguments",
                "write: cat FILE | corun run --pipe 'wc -l'",
            ));
        }
        if parse(&command, &request.rules.dialect)?.uses_of_all_arguments() > 0 {
            return Err(command_line().error(
                "under --pipe a job has no argument for {}",
                r"use {#} for the number of its block, or write \{} for the braces themselves",
            ));
        }
        let input = piped_input().map_err(|_| {
            command_line().error("--pipe has no input", "write: corun run --pipe COMMAND < FILE")
        })?;
        let origin = origin_of(Path::new(&input));
        let source = String::from_utf8_lossy(&command).into_owned();
        let name = Some("block {#}".to_owned());
        let settings = Settings { run: Some(Run::Code(command)), name, ..request.defaults.clone() };
        let (cut, bell) = start_cutting(cutting).map_err(|error| unreadable(&origin, &error))?;
        let (has_ended, error, jobs, held) = Default::default();
        let mut blocks =
            Self { request, settings, source, cut, bell, has_ended, error, jobs, held };
        let first = blocks.make_jobs(1, |_| true);
        blocks.error.take().map_or(Ok((blocks, first)), Err)
    }

    /// Takes blocks for up to `most` jobs, for as long as `has_come` says that there is another.
    fn make_jobs(&mut self, most: usize, has_come: impl Fn(&PipeReader) -> bool) -> Batch {
        let mut blocks = Vec::new();
        let per_block = self.settings.jobs_per_row();
        while blocks.len() * per_block < most && !self.has_ended && has_come(&self.bell) {
            match self.bell.read_exact(&mut [0]).ok().and_then(|()| self.cut.recv().ok()) {
                Some(Ok((file, size))) => blocks.push((Arc::new(file), size)),
                end => {
                    self.error = end.and_then(Result::err).map(|error| refusal(&error));
                    self.has_ended = true;
                }
            }
        }
        let mut batch = self.build(blocks.len()).unwrap_or_else(|error| {
            (self.error, self.has_ended) = (Some(error), true);
            Batch::default()
        });
        for (index, job) in batch.jobs.values_mut().enumerate() {
            let block = blocks[index / per_block].clone();
            job.input = Some(block.1);
            self.held.insert(JobId(self.jobs as u32), block);
            self.jobs += 1;
        }
        batch
    }

    fn build(&self, count: usize) -> Result<Batch, InputError> {
        let (origin, Request { surroundings, rules, .. }) = (command_line(), &self.request);
        let mut builder = Builder::new(self.source.clone(), surroundings.clone(), self.jobs);
        let family = builder.family(&self.settings, Some(&rules.dialect), &origin)?;
        (0..count).try_for_each(|_| builder.add_row(&family, Arc::default(), &origin))?;
        builder.finish(&[], None)
    }
}

impl Feed for Blocks {
    fn room(&self, backlog: usize) -> Option<usize> {
        let slots = self.request.rules.dialect.slots;
        let largest = self.held.values().map(|&(_, size)| size.0).max().unwrap_or(1);
        let waiting = ((MOST_WAITING.1.0 / largest) as usize).clamp(1, MOST_WAITING.0);
        let most = (slots + waiting).min(MOST_BLOCKS);
        let room = most.saturating_sub(self.held.len());
        Some(room.min((most * MOST_UNDELIVERED).saturating_sub(backlog))).filter(|&room| room > 0)
    }

    fn has_jobs(&self) -> bool {
        self.has_ended
    }

    fn take(&mut self, most: usize) -> Batch {
        self.make_jobs(most, |bell| is_ready_within(bell, Duration::ZERO))
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn error(&self) -> Option<&InputError> {
        self.error.as_ref()
    }

    fn input(&self, job: JobId) -> Option<PathBuf> {
        let (file, _) = self.held.get(&job)?;
        Some(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into())
    }

    fn release(&mut self, job: JobId) {
        self.held.remove(&job);
    }
}

impl AsFd for Blocks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

fn refusal(error: &io::Error) -> InputError {
    let origin = origin_of(Path::new("-"));
    match error.kind() {
        io::ErrorKind::FileTooLarge if error.raw_os_error().is_none() => origin.error(
            error.to_string(),
            "check --recstart and --recend, or lower -N; --recend '' cuts anywhere",
        ),
        _ => unreadable(&origin, error),
    }
}

type Cut = io::Result<(File, Bytes)>;

fn start_cutting(cutting: Cutting) -> io::Result<(Receiver<Cut>, PipeReader)> {
    let (input, (bell, ringer), (sender, receiver)) =
        (standard_input()?, io::pipe()?, sync_channel(0));
    if matches!(cutting.size, BlockSize::Bytes(_)) {
        rustix::pipe::fcntl_setpipe_size(&input, PIPE_SIZE).ok();
    }
    thread::Builder::new().spawn(move || cut(Cutter::new(input, cutting), &sender, ringer))?;
    Ok((receiver, bell))
}

fn cut(mut cutter: Cutter<File>, sender: &SyncSender<Cut>, mut bell: PipeWriter) {
    let store = |parts: [&[u8]; 2]| {
        let mut file = File::from(memfd_create("block", MemfdFlags::CLOEXEC)?);
        parts.iter().try_for_each(|part| file.write_all(part))?;
        Ok((file, Bytes(parts.iter().map(|part| part.len() as u64).sum())))
    };
    while let Some(block) = cutter.next().transpose().map(|parts| parts.and_then(store)) {
        let has_failed = block.is_err();
        if bell.write_all(&[0]).is_err() || sender.send(block).is_err() || has_failed {
            return;
        }
    }
}
