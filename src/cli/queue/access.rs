//! Reaches the queue of this machine, and starts it if need be.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::linux::machine::gpus;
use crate::linux::process::{Environment, Pid, QUEUE_ARGUMENTS};
use crate::live::desk::{Client, QueueRequest, Reply, Request};
use crate::live::{end_survivors, outside_jobs, site, slurm};
use crate::report::say;
use crate::store::queue::{QueueFolder, QueueId, Record, Terms};
use crate::store::{Home, PRIVATE_FILE};

/// A queue may end just as it is reached, and the next too, but not so often in a row.
const MOST_TRIES: usize = 20;
/// Running jobs may take minutes over their last checkpoints.
const LONGEST_HANDOVER: Duration = Duration::from_secs(600);
const BETWEEN_TRIES: Duration = Duration::from_millis(5);

pub struct Access {
    pub folder: QueueFolder,
}

impl Access {
    pub fn locate() -> Result<Self> {
        Ok(Self { folder: QueueFolder::new(Home::locate()?, &site()) })
    }

    /// `None` if it is not running.
    pub fn connect(&self) -> Result<Option<Client>> {
        Client::connect(&self.folder.run())
    }

    pub fn has_unfinished_jobs(&self) -> bool {
        !self.folder.spool().list().is_empty()
    }

    /// Starts it only if it was killed, or its machine went down, while it had jobs.
    pub fn revive(&self) -> Result<Option<Client>> {
        match self.connect()? {
            None if !self.folder.terms().is_stopped && self.has_unfinished_jobs() => {
                self.open(&[]).map(Some)
            }
            client => Ok(client),
        }
    }

    /// A queue that this starts gets `flags`.
    pub fn open(&self, flags: &[String]) -> Result<Client> {
        for _ in 0..MOST_TRIES {
            match self.connect()? {
                Some(client) => return Ok(client),
                None => self.start(flags)?,
            }
        }
        bail!(self.keeps_ending())
    }

    pub fn ask(&self, flags: &[String], request: &Request) -> Result<(Client, Reply)> {
        for _ in 0..MOST_TRIES {
            let mut client = self.open(flags)?;
            match client.ask(request)? {
                Reply::Again | Reply::Ended(_) => client.await_end(),
                reply => return Ok((client, reply)),
            }
        }
        bail!(self.keeps_ending())
    }

    /// The lock that a running queue holds, or a line to that queue. It is on the log, which the queue's
    /// agent inherits, so it lasts until the jobs of a queue that was killed are gone too.
    pub fn lock(&self) -> Result<Result<File, Client>> {
        let (path, began) = (self.folder.log(), Instant::now());
        let log = File::options().append(true).create(true).mode(PRIVATE_FILE).open(&path);
        let log = log.with_context(|| self.folder.home.unwritable())?;
        while let Err(error) = log.try_lock() {
            if let TryLockError::Error(error) = error {
                bail!(
                    "cannot lock {} (CORUN_HOME can name another folder): {error}",
                    path.display()
                );
            }
            if let Some(client) = self.connect()? {
                return Ok(Err(client));
            }
            ensure!(
                began.elapsed() < LONGEST_HANDOVER,
                "the last queue has not ended, and holds {}",
                path.display()
            );
            thread::sleep(BETWEEN_TRIES);
        }
        Ok(Ok(log))
    }

    /// Asks a queue that runs. For one that does not, it makes the same `change` to the records of
    /// `ids`, so that no job starts before the request is carried out.
    pub fn steer(
        &self,
        request: &Request,
        ids: &[QueueId],
        change: impl Fn(&mut Record),
    ) -> Result<()> {
        match self.lock()? {
            Err(mut client) => return client.ask(request).map(drop),
            Ok(_lock) => {
                self.folder.latest_run().iter().for_each(|run| end_survivors(run));
                self.folder.amend(ids, change)?;
            }
        }
        self.revive().map(drop)
    }

    /// Otherwise a command would seem to hang, or its job to be lost.
    pub fn warn_if_paused(&self) {
        if self.folder.terms().is_paused {
            say("the queue is paused, and starts no job until `corun queue resume`");
        }
    }

    fn keeps_ending(&self) -> String {
        format!(
            "the queue ends as soon as it starts\n  help: {} may say why",
            self.folder.log().display()
        )
    }

    /// Returns once its jobs have ended.
    pub fn stop(&self) -> Result<()> {
        if let Some(mut client) = self.connect()? {
            client.send(&Request::Queue(QueueRequest::Stop))?;
            client.await_end();
        } else if self.folder.path.exists() {
            self.folder.latest_run().iter().for_each(|run| end_survivors(run));
            self.folder.set_terms(&Terms {
                is_stopped: true,
                is_paused: false,
                ..self.folder.terms()
            })?;
        }
        Ok(())
    }

    /// Returns once this queue listens, or one that was started at the same time does.
    fn start(&self, flags: &[String]) -> Result<()> {
        self.folder.create()?;
        let devices = if self.has_unfinished_jobs() {
            self.folder.terms().devices
        } else {
            visible_devices()
        };
        let mut command = Command::new(env::current_exe()?);
        command.args(QUEUE_ARGUMENTS).args(flags).current_dir(&self.folder.path);
        let environment = outside_jobs(Pid::this()).environment();
        let variables = environment.iter().flat_map(Environment::variables);
        command
            .env_clear()
            .envs(variables.filter(|(name, _)| is_needed_by_queue(name)))
            .envs(devices);
        if slurm::inherits_no_kill() {
            // The queue leaves its parents, and so could not find this out itself.
            command.env(slurm::NO_KILL, "1");
        }
        command.env("CORUN_HOME", self.folder.home.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = command.spawn().context("cannot start the queue")?;
        let mut said = String::new();
        server.stdout.take().expect("it was piped").read_to_string(&mut said)?;
        // That was only the daemon's parent.
        server.wait().ok();
        match said.strip_suffix(super::server::READY) {
            Some(warnings) => io::stderr().write_all(warnings.as_bytes()).unwrap_or_default(),
            None => {
                bail!("cannot start the queue: {}", said.trim_start_matches("corun: ").trim_end())
            }
        }
        Ok(())
    }
}

/// The queue outlasts the command that starts it, and so gets none of that one's secrets.
fn is_needed_by_queue(name: &OsStr) -> bool {
    let name = name.to_str().unwrap_or_default();
    ["PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH"].contains(&name)
        || ["CORUN_", "SLURM", "SRUN_"].iter().any(|prefix| name.starts_with(prefix))
}

/// The variables that limit the GPUs of this process, or of the run that it is a job of.
pub fn visible_devices() -> Vec<(String, String)> {
    let environment = outside_jobs(Pid::this()).environment();
    let variable = |name: &str| Some((name.to_owned(), environment.as_ref()?.get(name)?));
    [gpus::CUDA, gpus::HIP, gpus::ROCR].into_iter().filter_map(variable).collect()
}
