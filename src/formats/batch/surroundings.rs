//! What all jobs of a batch inherit: a folder, a shell and variables.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::call::is_among;
use super::script::{assignment, file_name, text};
use super::shell::{self, pipes};

/// bash's keywords and builtins, but for `true` and `false`, whose programs do the same.
pub const SHELL_WORDS: &str = "case coproc do done elif else esac fi for function if in select then \
    time until while . : alias bg bind break builtin caller cd command compgen complete compopt \
    continue declare dirs disown echo enable eval exec exit export fc fg getopts hash help history \
    jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return set \
    shift shopt source suspend test times trap type typeset ulimit umask unalias unset wait";

/// Jobs that start together share one search of `PATH`. No job could make their program in so short a time.
const SEARCH_LIFE: Duration = Duration::from_millis(1);

/// What a process passes on to those that it starts. A queue stores it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Heritage {
    pub folder: OsString,
    pub variables: BTreeMap<OsString, OsString>,
    pub umask: u32,
    /// The soft and the hard value of each `ulimit`, in the order in which the Linux layer lists them.
    pub limits: Vec<[u64; 2]>,
    pub niceness: i32,
}

#[derive(Debug)]
pub struct Surroundings {
    pub folder: PathBuf,
    pub variables: BTreeMap<OsString, OsString>,
    /// Set for jobs from another process, whose folder and variables take the place of those above.
    pub heritage: Option<Arc<Heritage>>,
    /// The user's choice of shell, with its options.
    pub shell: Option<String>,
    /// corun's own binary, which runs synthetic jobs.
    pub corun: PathBuf,
    last_search: Mutex<Option<Search>>,
}

/// Whether a program starts directly from a folder, and when that was looked up.
#[derive(Debug)]
struct Search {
    program: Vec<u8>,
    folder: PathBuf,
    is_direct: bool,
    made: Instant,
}

impl Surroundings {
    pub fn current(shell: Option<String>) -> io::Result<Self> {
        Ok(Self { variables: env::vars_os().collect(), ..Self::bare(env::current_dir()?, shell) })
    }

    pub fn inherited(heritage: Arc<Heritage>, shell: Option<String>) -> Self {
        let folder = heritage.folder.clone().into();
        Self { heritage: Some(heritage), ..Self::bare(folder, shell) }
    }

    fn bare(folder: PathBuf, shell: Option<String>) -> Self {
        let corun = env::current_exe().unwrap_or_else(|_| "corun".into());
        let (variables, heritage, last_search) = Default::default();
        Self { folder, variables, heritage, shell, corun, last_search }
    }

    pub fn all_variables(&self) -> &BTreeMap<OsString, OsString> {
        self.heritage.as_ref().map_or(&self.variables, |given| &given.variables)
    }

    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.all_variables().get(OsStr::new(name)).filter(|value| !value.is_empty())
    }

    /// The program and arguments that run `code`. With `pipefail`, a pipeline fails with any stage
    /// that fails of itself.
    pub fn shell_command(&self, code: Vec<u8>, pipefail: bool) -> Vec<OsString> {
        let mut words = Vec::from_iter(self.shell().split_whitespace());
        words.pop_if(|last| *last == "-c");
        let mut forgiving = None;
        if pipefail && self.takes_pipefail() {
            words.extend(["-o", "pipefail"]);
            forgiving = pipes::forgive_early_readers(&code);
        }
        let words = words.into_iter().chain(["-c"]).map(OsString::from);
        words.chain([OsString::from_vec(forgiving.unwrap_or(code))]).collect()
    }

    /// The exported functions that `code` calls, as variables, where their pipelines need the care
    /// that [`Self::shell_command`] takes of the code's own.
    pub fn forgiving_functions(&self, code: &[u8]) -> Vec<(OsString, OsString)> {
        if !self.takes_pipefail() {
            return Vec::new();
        }
        let (mut seen, mut pending, mut variables) = (BTreeSet::new(), vec![code], Vec::new());
        while let Some(code) = pending.pop() {
            let is_in_name = |byte: &u8| shell::is_in_name(byte) || b"-.:".contains(byte);
            for name in code.split(|byte| !is_in_name(byte)).filter(|&name| seen.insert(name)) {
                let variable = format!("BASH_FUNC_{}%%", text(name));
                let Some(function) = self.variable(&variable) else { continue };
                let Some(body) = function.as_bytes().strip_prefix(b"()") else { continue };
                pending.push(body);
                if let Some(body) = pipes::forgive_early_readers(body) {
                    variables
                        .push((variable.into(), OsString::from_vec([b"()", &body[..]].concat())));
                }
            }
        }
        variables
    }

    fn shell(&self) -> &str {
        self.shell.as_deref().unwrap_or("bash")
    }

    /// Whether the shell has that option, and the user has not set or unset it there.
    pub(super) fn takes_pipefail(&self) -> bool {
        let program = self.shell().split_whitespace().next().unwrap_or_default();
        is_among(text(file_name(program.as_bytes())), "bash zsh ksh")
            && !self.shell().contains("pipefail")
    }

    /// Whether starting `program` from `folder` does just what the shell would do with that word.
    pub fn starts_directly(&self, program: &[u8], folder: &Path) -> bool {
        let mut last = self.last_search.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|last| {
            last.program != program
                || last.folder.as_os_str() != folder.as_os_str()
                || last.made.elapsed() > SEARCH_LIFE
        });
        let search = || Search {
            made: Instant::now(),
            is_direct: self.search(program, folder),
            program: program.to_owned(),
            folder: folder.to_owned(),
        };
        last.get_or_insert_with(search).is_direct
    }

    fn search(&self, program: &[u8], folder: &Path) -> bool {
        let name = text(program);
        if self.shell.is_some()
            || assignment(program).is_some()
            || is_among(name, SHELL_WORDS)
            || self.variable(&format!("BASH_FUNC_{name}%%")).is_some()
            || self.variable(&format!("BASH_FUNC_{name}()")).is_some()
        {
            return false;
        }
        // The shell runs scripts that lack `#!`, and explains a missing program in the job's log.
        let path = Path::new(OsStr::from_bytes(program));
        let file = if program.contains(&b'/') {
            File::open(folder.join(path)).ok()
        } else {
            let mut folders = self.variable("PATH").into_iter().flat_map(env::split_paths);
            folders.find_map(|entry| File::open(folder.join(entry).join(path)).ok())
        };
        let mut magic = [0; 4];
        file.is_some_and(|mut file| file.read_exact(&mut magic).is_ok())
            && matches!(&magic, b"\x7fELF" | [b'#', b'!', ..])
    }

    /// `folder` made absolute. No shell reads it, so `~` is expanded here.
    pub fn resolve(&self, folder: &[u8]) -> PathBuf {
        let folder = Path::new(OsStr::from_bytes(folder));
        match (folder.strip_prefix("~"), self.variable("HOME")) {
            (Ok(rest), Some(home)) => self.folder.join(home).join(rest),
            _ => self.folder.join(folder),
        }
    }
}
