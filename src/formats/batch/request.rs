//! Tells a job file, lines and a command with arguments apart.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::arguments::{self, Separators, command_line, split_at_separator};
use super::builder::Builder;
use super::{Batch, Settings, StatedJob, Surroundings, job_file, lines, values};
use crate::formats::text::unreadable;
use crate::formats::{InputError, Origin};

/// What the command line says about the jobs.
pub struct Request<'words> {
    pub words: &'words [OsString],
    pub defaults: Settings,
    pub separators: Separators,
    /// `JOB=PREREQUISITE`
    pub after: &'words [String],
    pub surroundings: Surroundings,
}

impl Request<'_> {
    pub fn load(self) -> Result<Batch, InputError> {
        let Self { words, defaults, separators, after, surroundings } = self;
        let (command, lists) = split_at_separator(words);
        let code = Vec::from_iter(command.iter().map(|word| word.as_bytes())).join(&b' ');
        let text = String::from_utf8_lossy(&code).into_owned();
        let file = match words {
            [] => Some(piped_input()?),
            [word] if lists.is_empty() && (word == "-" || Path::new(word).exists()) => {
                Some(Path::new(word))
            }
            _ => None,
        };
        if let Some(path) = file {
            refuse_separators(&separators)?;
            // The path of a pipe, as in `<(...)`, says nothing about its jobs.
            let absolute = path.canonicalize().ok().filter(|real| real.is_file() && path != "-");
            let source =
                absolute.map_or("-".to_owned(), |real| real.to_string_lossy().into_owned());
            let mut builder = Builder::new(source, surroundings);
            let read = if is_job_file(path) { job_file::read } else { lines::read };
            read(path, &defaults, &mut builder)?;
            return builder.finish(after);
        }
        if words.len() > 1 && is_job_file(Path::new(&words[0])) && Path::new(&words[0]).is_file() {
            return Err(command_line().error(
                "a job file takes no further arguments",
                "give one job file, and vary its jobs with --sweep NAME=a,b,c",
            ));
        }
        let standard_input;
        let lists = if !lists.is_empty() {
            lists
        } else if arguments::has_placeholder(&code)? {
            standard_input = ["::::".into(), piped_input()?.into()];
            &standard_input
        } else {
            if let Err(error) = Path::new(&words[0]).try_exists()
                && error.kind() == io::ErrorKind::PermissionDenied
            {
                return Err(unreadable(&Origin::new(&text), &error));
            }
            let problem =
                if words.len() == 1 { "there is no such file" } else { "this is not one file" };
            return Err(Origin::new(&text).error(
                problem,
                "check the path; a command needs arguments, as in 'COMMAND {}' ::: a b, \
                 or a {} to read them from standard input",
            ));
        };
        let mut builder = Builder::new(text, surroundings);
        arguments::read(&code, lists, &separators, &defaults, &mut builder)?;
        builder.finish(after)
    }

    /// Takes `jobs` in place of the words.
    pub fn load_values(self, jobs: &[StatedJob]) -> Result<Batch, InputError> {
        refuse_separators(&self.separators)?;
        let mut builder = Builder::new("the study's jobs".to_owned(), self.surroundings);
        values::read(jobs, &self.defaults, &mut builder)?;
        builder.finish(self.after)
    }
}

fn refuse_separators(separators: &Separators) -> Result<(), InputError> {
    if separators.columns.is_some() || separators.null {
        return Err(command_line().error(
            "--colsep and --null split arguments, but no command takes any",
            "write 'COMMAND {1} {2}' :::: FILE",
        ));
    }
    Ok(())
}

pub fn is_job_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// Waiting on a terminal that nobody was asked to type into would look like a hang.
fn piped_input() -> Result<&'static Path, InputError> {
    if io::stdin().is_terminal() {
        return Err(command_line().error(
            "there are no jobs",
            "name a job file, write 'COMMAND {}' ::: ARGUMENTS, or pipe lines in",
        ));
    }
    Ok(Path::new("-"))
}
