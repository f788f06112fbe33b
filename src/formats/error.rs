//! How bad input is reported: where it is, what is wrong, and what to do.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::Arc;

/// A place in the user's input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// A file's path as the user gave it, or words such as "standard input".
    pub source: Arc<str>,
    /// Counted from 1.
    pub line: Option<usize>,
}

impl Origin {
    pub fn new(source: &str) -> Self {
        Self { source: source.into(), line: None }
    }

    pub fn at_line(&self, line: usize) -> Self {
        Self { source: self.source.clone(), line: Some(line) }
    }

    pub fn error(&self, problem: impl Into<String>, remedy: impl Into<String>) -> InputError {
        InputError { origin: self.clone(), problem: problem.into(), remedy: remedy.into() }
    }

    /// Each row has a key, whether its value is sound, and what to do if not.
    pub fn check(&self, keys: &[(&str, bool, &str)]) -> Result<(), InputError> {
        match keys.iter().find(|(_, is_sound, _)| !is_sound) {
            Some(&(key, _, remedy)) => Err(self.error(format!("bad `{key}`"), remedy)),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(formatter, "{}, line {line}", self.source),
            None => write!(formatter, "{}", self.source),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{origin}: {problem}\n  help: {remedy}")]
pub struct InputError {
    pub origin: Origin,
    pub problem: String,
    pub remedy: String,
}

/// What to do about a file that could not be read or written, by the cause that the system gave.
pub fn file_remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => {
            "check the path"
        }
        ErrorKind::PermissionDenied => "check the permissions of the file and its folders",
        ErrorKind::IsADirectory => "name a file, and not a folder",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there",
        ErrorKind::ReadOnlyFilesystem => "choose a file system that is not read-only",
        ErrorKind::FileTooLarge => {
            "raise `ulimit -f`, or choose a file system that takes larger files"
        }
        _ => "try again once that is mended",
    }
}

/// As [`file_remedy`], for an error that has come from another process as text.
pub fn file_remedy_from_text(error: &str) -> &'static str {
    let code =
        error.rsplit_once("(os error ").and_then(|(_, rest)| rest.split(')').next()?.parse().ok());
    file_remedy(&code.map_or(ErrorKind::Other.into(), io::Error::from_raw_os_error))
}

/// The known word that `word` is most likely a misspelling of.
pub fn closest<'known>(
    word: &str,
    known: impl IntoIterator<Item = &'known str>,
) -> Option<&'known str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(likeness, _)| likeness > 0.75)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, candidate)| candidate)
}
