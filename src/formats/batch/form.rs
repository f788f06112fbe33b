//! Tells a job file, lines and a command with arguments apart, and holds the files that they name.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{FileType, fstat};
use serde::{Deserialize, Serialize};

use super::arguments::{ArgumentRules, command_line, has_placeholder};
use super::lists::split_at_separator;
use crate::formats::text::{origin_of, read_bytes, unreadable};
use crate::formats::{InputError, Origin};

const STANDARD_INPUT: &str = "-";

/// What the words of a command line stand for. A queue stores it, so variants go at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    /// A job file, or a command on each line.
    File(OsString),
    /// `lists` starts with a separator.
    Lists { command: Vec<u8>, lists: Vec<OsString> },
    /// One job: shell code, or a program and its arguments.
    Command(Vec<OsString>),
}

/// Files that were read already, by the names under which they were given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Texts(RefCell<BTreeMap<OsString, (usize, Vec<u8>)>>);

/// The contents of a file, or a part of them.
pub struct Text {
    pub origin: Origin,
    pub first_line: usize,
    pub bytes: Vec<u8>,
}

impl Form {
    /// A single word is a file, and a command needs arguments, which the `rules` may speak of.
    pub fn of_batch(words: &[OsString], rules: &ArgumentRules) -> Result<Self, InputError> {
        let (command, mut lists) = split(words);
        lists.splice(..0, rules.files.iter().flat_map(|file| ["::::".into(), file.clone()]));
        let takes_arguments =
            rules.are_given() && !words.first().is_some_and(|it| is_list(it.as_ref()));
        match words {
            _ if takes_arguments && lists.is_empty() => {
                return Ok(Self::Lists { command, lists: vec!["::::".into(), piped_input()?] });
            }
            _ if takes_arguments => return Ok(Self::Lists { command, lists }),
            [] => return Ok(Self::File(piped_input()?)),
            [word] if lists.is_empty() && (word == STANDARD_INPUT || Path::new(word).exists()) => {
                return Ok(Self::File(word.clone()));
            }
            [file, _, ..] if is_job_file(file.as_ref()) && Path::new(file).is_file() => {
                return Err(command_line().error(
                    "a job file takes no further arguments",
                    "give one job file, and vary its jobs with --sweep NAME=a,b,c",
                ));
            }
            _ if !lists.is_empty() => return Ok(Self::Lists { command, lists }),
            _ if has_placeholder(&command, &rules.dialect)? => {
                return Ok(Self::Lists { command, lists: vec!["::::".into(), piped_input()?] });
            }
            _ => {}
        }
        let origin = Origin::new(&String::from_utf8_lossy(&command));
        if let Err(error) = Path::new(&words[0]).try_exists()
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            return Err(unreadable(&origin, &error));
        }
        Err(origin.error(
            if words.len() == 1 { "there is no such file" } else { "this is not one file" },
            "check the path; a command needs arguments, as in 'COMMAND {}' ::: a b, \
             or a {} to read them from standard input; for one job, write ::: 'COMMAND'",
        ))
    }

    /// The words are one command, unless they can only be a batch. Its `{}` takes arguments from
    /// standard input if it `may_read` that, and they are piped in.
    pub fn of_submission(
        words: &[OsString],
        rules: &ArgumentRules,
        may_read: bool,
    ) -> Result<Self, InputError> {
        let (command, lists) = split(words);
        let is_piped = || {
            let kind = fstat(io::stdin()).map(|input| FileType::from_raw_mode(input.st_mode));
            matches!(kind, Ok(FileType::Fifo | FileType::RegularFile))
        };
        let is_batch = words.first().is_none_or(|first| is_list(first.as_ref()))
            && (words.len() < 2 || is_job_file(words[0].as_ref()))
            || !lists.is_empty()
            || rules.are_given()
            || may_read && is_piped() && has_placeholder(&command, &rules.dialect).unwrap_or(false);
        if is_batch {
            return Self::of_batch(words, rules);
        }
        if command.trim_ascii().is_empty() {
            return Err(command_line().error("the command is empty", "write it in quotes"));
        }
        Ok(Self::Command(words.to_vec()))
    }

    /// The files that it names.
    fn paths(&self) -> Vec<&Path> {
        let lists = match self {
            Self::File(path) => return vec![path.as_ref()],
            Self::Lists { lists, .. } => &lists[..],
            Self::Command(_) => &[],
        };
        let groups = lists.chunk_by(|_, next| !super::is_separator(next));
        let of_files = groups.filter(|group| group[0].as_bytes().starts_with(b"::::"));
        of_files.flat_map(|group| &group[1..]).map(Path::new).collect()
    }

    /// The file of which each line makes its jobs, whatever the other lines hold.
    pub fn only_list(&self) -> Option<&Path> {
        match self {
            Self::File(path) if !is_job_file(path.as_ref()) => Some(path.as_ref()),
            Self::Lists { lists, .. } if lists.len() == 2 && lists[0] == "::::" => {
                Some(lists[1].as_ref())
            }
            _ => None,
        }
    }

    /// A file's absolute path, `-`, or the command.
    pub(super) fn source(&self) -> String {
        match self {
            Self::File(path) => {
                // The path of a pipe, as in `<(...)`, says nothing about its jobs.
                let real = Path::new(path).canonicalize().ok();
                let real = real.filter(|real| real.is_file() && path != STANDARD_INPUT);
                real.map_or(STANDARD_INPUT.to_owned(), |real| real.to_string_lossy().into_owned())
            }
            Self::Lists { command, .. } => String::from_utf8_lossy(command).into_owned(),
            Self::Command(words) => String::from_utf8_lossy(&split(words).0).into_owned(),
        }
    }
}

impl Texts {
    /// All that `form` names, so that it can be loaded elsewhere and later.
    pub fn read_for(form: &Form) -> Result<Self, InputError> {
        let mut texts = BTreeMap::new();
        for path in form.paths() {
            if !texts.contains_key(path.as_os_str()) {
                texts.insert(path.into(), (1, read_bytes(path)?.1));
            }
        }
        Ok(Self(texts.into()))
    }

    pub fn of_part(path: &Path, first_line: usize, bytes: Vec<u8>) -> Self {
        Self(RefCell::new([(path.into(), (first_line, bytes))].into()))
    }

    /// What it has under `name`, or else what `read` gives, which it then has.
    pub(super) fn keep(
        &self,
        name: OsString,
        read: impl FnOnce() -> Result<Vec<u8>, InputError>,
    ) -> Result<Vec<u8>, InputError> {
        Ok(match self.0.borrow_mut().entry(name) {
            Entry::Occupied(text) => text.get().1.clone(),
            Entry::Vacant(place) => place.insert((1, read()?)).1.clone(),
        })
    }

    /// A file that is not among them is read now.
    pub(super) fn read(&self, path: &Path) -> Result<Text, InputError> {
        let (first_line, bytes) = match self.0.borrow().get(path.as_os_str()) {
            Some(text) => text.clone(),
            None => (1, read_bytes(path)?.1),
        };
        Ok(Text { origin: origin_of(path), first_line, bytes })
    }
}

/// The command as code, and the lists that follow it.
pub(super) fn split(words: &[OsString]) -> (Vec<u8>, Vec<OsString>) {
    let (command, lists) = split_at_separator(words);
    (Vec::from_iter(command.iter().map(|word| word.as_bytes())).join(&b' '), lists.to_vec())
}

/// Whether a word names a file of jobs, and no program.
pub fn is_list(path: &Path) -> bool {
    let is_data = |file: std::fs::Metadata| {
        !file.is_dir() && (file.permissions().mode() & 0o111 == 0 || !file.is_file())
    };
    let is_one_word = !path.as_os_str().as_bytes().contains(&b' ');
    path == STANDARD_INPUT
        || path.metadata().is_ok_and(is_data)
        || is_job_file(path) && (is_one_word || path.is_file())
}

pub fn is_job_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// Waiting on a terminal that nobody was asked to type into would look like a hang.
pub(super) fn piped_input() -> Result<OsString, InputError> {
    if io::stdin().is_terminal() {
        return Err(command_line().error(
            "there are no jobs",
            "name a job file, write 'COMMAND {}' ::: ARGUMENTS, or pipe lines in",
        ));
    }
    Ok(STANDARD_INPUT.into())
}
