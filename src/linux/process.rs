//! Finding, signalling and reaping the processes below this one.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use derive_more::Display;
use procfs::FromRead;
use procfs::process::Stat;
pub use rustix::process::Signal;

use super::machine::files;
use crate::model::{Bytes, Exit, Seconds};

/// The id of a process or a thread.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Display,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Pid(pub i32);

/// Not every kernel is built with the file that lists a thread's children.
static LISTS_CHILDREN: LazyLock<bool> =
    LazyLock::new(|| Path::new("/proc/thread-self/children").exists());

/// The hidden subcommand that a queue runs as.
pub const QUEUE_COMMAND: &str = "serve-queue";
/// A queue's arguments begin with these, and it is recognised by them.
pub const QUEUE_ARGUMENTS: [&str; 2] = [QUEUE_COMMAND, "--"];

const PATIENCE_WITH_EXEC: Duration = Duration::from_millis(200);

impl Pid {
    pub fn this() -> Self {
        Self(std::process::id() as i32)
    }

    /// A process that has gone, or has become another user's, is passed over.
    pub fn signal(self, signal: Signal) {
        if let Some(pid) = rustix::process::Pid::from_raw(self.0) {
            rustix::process::kill_process(pid, signal).ok();
        }
    }

    /// As [`Self::signal`], for any signal by its number.
    #[allow(unsafe_code)]
    pub fn raise(self, signal: i32) {
        // SAFETY: `kill` touches no memory, and the id is that of one process.
        unsafe { libc::kill(self.0, signal) };
    }

    pub fn stat(self) -> Option<Stat> {
        Stat::from_file(format!("/proc/{self}/stat")).ok()
    }

    pub fn threads(self) -> Vec<Self> {
        numbered_entries(&format!("/proc/{self}/task"), Self)
    }

    pub fn children(self) -> Vec<Self> {
        if *LISTS_CHILDREN {
            self.threads().into_iter().flat_map(|thread| self.children_of_thread(thread)).collect()
        } else {
            all_processes()
                .into_iter()
                .filter(|other| other.stat().is_some_and(|stat| stat.ppid == self.0))
                .collect()
        }
    }

    /// As [`Self::children`], and quicker, for a process whose other threads start none.
    pub fn children_of_only_thread(self) -> Vec<Self> {
        if *LISTS_CHILDREN { self.children_of_thread(self) } else { self.children() }
    }

    fn children_of_thread(self, thread: Self) -> Vec<Self> {
        let list =
            fs::read_to_string(format!("/proc/{self}/task/{thread}/children")).unwrap_or_default();
        list.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Self).collect()
    }

    /// A variable of the environment that the process was started with.
    pub fn variable(self, name: &str) -> Option<String> {
        self.environment()?.get(name)
    }

    /// In the middle of an exec it reads as empty or cut short, so that is waited out.
    pub fn environment(self) -> Option<Environment> {
        let began = Instant::now();
        loop {
            let environment = fs::read(format!("/proc/{self}/environ")).ok()?;
            let stat = self.stat().filter(|stat| stat.vsize > 0)?;
            let length = stat.env_end?.saturating_sub(stat.env_start?);
            let is_whole = stat.startcode != 0 && environment.len() as u64 == length;
            if is_whole || began.elapsed() >= PATIENCE_WITH_EXEC {
                return Some(Environment(environment));
            }
            thread::sleep(Duration::from_micros(200));
        }
    }

    /// This process, its parent, and so on.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |process| Some(Self(process.stat()?.ppid)))
    }

    /// A queue belongs to its user, so it is no part of a job that has started it, and outlasts that.
    pub fn is_queue(self) -> bool {
        let words = fs::read(format!("/proc/{self}/cmdline")).unwrap_or_default();
        words.split(|&byte| byte == 0).skip(1).take(2).eq(QUEUE_ARGUMENTS.map(str::as_bytes))
    }

    /// A queue that has a session of its own, as it does before it takes any job. Few processes lead
    /// a session, so this seldom has to read anything.
    #[allow(unsafe_code)]
    pub fn is_detached_queue(self) -> bool {
        // SAFETY: `getsid` touches no memory. The one of rustix cannot return the 0 that stands
        // for a session outside this namespace.
        let session = unsafe { libc::getsid(self.0) };
        session == self.0 && self.is_queue()
    }

    pub fn reads_a_pipe(self) -> bool {
        fs::metadata(format!("/proc/{self}/fd/0")).is_ok_and(|input| input.file_type().is_fifo())
    }
}

/// The variables that a process was started with.
pub struct Environment(Vec<u8>);

impl Environment {
    pub fn get(&self, name: &str) -> Option<String> {
        let mut entries = self.0.split(|&byte| byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    }

    pub fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.split(|&byte| byte == 0).filter_map(|entry| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
        })
    }
}

pub fn all_processes() -> Vec<Pid> {
    numbered_entries("/proc", Pid)
}

/// Those of this process.
pub fn open_descriptors() -> Vec<RawFd> {
    numbered_entries("/proc/self/fd", RawFd::from)
}

fn numbered_entries<Id>(folder: &str, id: impl Fn(i32) -> Id) -> Vec<Id> {
    let entries = files::entries(Path::new(folder));
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(id).collect()
}

/// `roots` and their descendants, parents first. A queue and its jobs are left out. It can be at
/// any depth, because a `corun run` inside a job adopts the queue that its own jobs start.
pub fn family(roots: impl IntoIterator<Item = Pid>) -> Vec<Pid> {
    let mut members: Vec<Pid> = roots.into_iter().collect();
    let mut next = 0;
    while let Some(&member) = members.get(next) {
        members.extend(member.children().into_iter().filter(|child| !child.is_detached_queue()));
        next += 1;
    }
    members
}

/// Stops `roots` and their descendants, and returns them. A stopped process cannot fork, so the
/// search is repeated until it finds nobody new.
pub fn stop_family(roots: &[Pid]) -> BTreeSet<Pid> {
    let mut stopped = BTreeSet::new();
    loop {
        let mut found = family(roots.iter().copied());
        found.retain(|&member| stopped.insert(member));
        if found.is_empty() {
            return stopped;
        }
        found.into_iter().for_each(|member| member.signal(Signal::STOP));
    }
}

/// Kills the processes that have a chosen value of `variable`, with their descendants, and returns them.
pub fn kill_marked(variable: &str, is_chosen: impl Fn(&str) -> bool) -> BTreeSet<Pid> {
    let marked = stop_marked(variable, is_chosen);
    marked.iter().for_each(|process| process.signal(Signal::KILL));
    marked
}

/// Stops the processes that have a chosen value of `variable`, with their descendants, and returns them.
pub fn stop_marked(variable: &str, is_chosen: impl Fn(&str) -> bool) -> BTreeSet<Pid> {
    stop_chosen(|process| process.variable(variable).is_some_and(|mark| is_chosen(&mark)))
}

/// Kills the chosen processes, with their descendants.
pub fn kill_chosen(is_chosen: impl Fn(Pid) -> bool) {
    stop_chosen(is_chosen).into_iter().for_each(|process| process.signal(Signal::KILL));
}

fn stop_chosen(is_chosen: impl Fn(Pid) -> bool) -> BTreeSet<Pid> {
    let mut chosen = all_processes();
    chosen.retain(|&process| is_chosen(process));
    stop_family(&chosen)
}

/// Makes this process the parent of any descendant whose own parent dies, so that none escapes.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Has this process continued when its parent dies, so that it can clean up even if it was stopped.
pub fn wake_when_orphaned() -> io::Result<()> {
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::CONT))?)
}

/// A process in an uninterruptible wait, such as on a dead file server, may never go.
const PATIENCE_WITH_THE_KILLED: Duration = Duration::from_secs(5);

/// Kills and reaps the descendants of this process, which must have called [`adopt_orphans`].
/// The children in `spared` are left alone with their own descendants, and so is a queue.
pub fn kill_descendants(spared: &[Pid]) {
    let began = Instant::now();
    while began.elapsed() < PATIENCE_WITH_THE_KILLED {
        let mut children = Pid::this().children();
        children.retain(|child| !spared.contains(child) && !child.is_queue());
        if children.is_empty() {
            return;
        }
        stop_family(&children).into_iter().for_each(|member| member.signal(Signal::KILL));
        thread::sleep(Duration::from_millis(2));
        while reap().is_some() {}
    }
}

/// A child that has ended. Its usage includes that of the children that it waited for.
pub struct Reaped {
    pub pid: Pid,
    pub exit: Exit,
    pub cpu_time: Seconds,
    /// Of its largest single process, with mapped files. It is never less than that of this process.
    pub peak_memory: Bytes,
    pub faults: u64,
}

/// Collects any child that has ended, without waiting.
#[allow(unsafe_code)]
pub fn reap() -> Option<Reaped> {
    let mut status = 0;
    // SAFETY: all zeroes is a valid `rusage`, and both pointers are to live locals.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &raw mut status, libc::WNOHANG, &raw mut usage), usage)
    };
    let seconds = |time: libc::timeval| Seconds(time.tv_sec as f64 + time.tv_usec as f64 * 1e-6);
    (pid > 0).then(|| Reaped {
        pid: Pid(pid),
        exit: if libc::WIFSIGNALED(status) {
            Exit::Signal(libc::WTERMSIG(status))
        } else {
            Exit::Code(libc::WEXITSTATUS(status))
        },
        cpu_time: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_memory: Bytes(usage.ru_maxrss as u64 * 1024),
        faults: (usage.ru_minflt + usage.ru_majflt) as u64,
    })
}
