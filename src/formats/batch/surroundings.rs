//! What all jobs of a batch inherit: a folder, a shell and variables.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::call::is_among;
use super::script::{assignment, file_name, text};

/// bash's keywords and builtins, but for `true` and `false`, whose programs do the same.
const SHELL_WORDS: &str = "case coproc do done elif else esac fi for function if in select then \
    time until while . : alias bg bind break builtin caller cd command compgen complete compopt \
    continue declare dirs disown echo enable eval exec exit export fc fg getopts hash help history \
    jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return set \
    shift shopt source suspend test times trap type typeset ulimit umask unalias unset wait";

/// Jobs that start together share one search of `PATH`. No job could make their program in so short a time.
const SEARCH_LIFE: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct Surroundings {
    pub folder: PathBuf,
    pub variables: HashMap<OsString, OsString>,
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
        let corun = env::current_exe().unwrap_or_else(|_| "corun".into());
        let (folder, variables) = (env::current_dir()?, env::vars_os().collect());
        Ok(Self { folder, variables, shell, corun, last_search: Mutex::default() })
    }

    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.variables.get(OsStr::new(name)).filter(|value| !value.is_empty())
    }

    /// The words that go before the code of a job.
    pub fn shell_words(&self) -> Vec<OsString> {
        let mut words: Vec<&str> =
            self.shell.as_deref().unwrap_or("bash").split_whitespace().collect();
        words.pop_if(|last| *last == "-c");
        if words
            .first()
            .is_some_and(|shell| is_among(text(file_name(shell.as_bytes())), "bash zsh ksh"))
        {
            words.extend(["-o", "pipefail"]);
        }
        words.into_iter().chain(["-c"]).map(OsString::from).collect()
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
