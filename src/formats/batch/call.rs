//! Looks through wrappers and launchers to the program that a command really runs.

use std::num::NonZeroU32;

use super::counts::mentions_width;
use super::script::{Script, SimpleCommand, Word, assignment, file_name, text};
use crate::model::Span;

/// A number of ranks or threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Literal(u32),
    /// The job's width, as `{cores}` or in another way.
    Granted,
    /// A variable, "as many as there are", or left to Slurm.
    Unknown,
}

impl Count {
    pub fn read(word: &[u8]) -> Self {
        match text(word).parse() {
            Ok(count @ 1..=1_000_000) => Self::Literal(count),
            _ if mentions_width(word) => Self::Granted,
            _ => Self::Unknown,
        }
    }

    pub fn literal(self) -> Option<u32> {
        if let Self::Literal(count) = self { Some(count) } else { None }
    }

    /// The count that stands for two commands. One that is not a number may be the whole width.
    pub fn larger(self, other: Self) -> Self {
        match (self, other) {
            (Self::Literal(ours), Self::Literal(theirs)) => Self::Literal(ours.max(theirs)),
            (Self::Literal(_), _) => other,
            _ => self,
        }
    }
}

pub struct Call<'script> {
    pub command: &'script SimpleCommand,
    /// Empty for a command that only assigns.
    pub program: &'script [u8],
    pub arguments: &'script [Word],
    /// `None` without an MPI launcher.
    pub ranks: Option<Count>,
    /// The nodes that an `srun` asks for.
    pub span: Option<Span>,
    /// An `OMP_NUM_THREADS` that is set before the program.
    pub openmp_threads: Option<Count>,
}

/// What an interpreter is told to run.
pub enum Subject<'script> {
    File(&'script [u8]),
    Code(&'script [u8]),
}

const LAUNCHERS: &[&str] = &["mpirun", "mpiexec", "orterun", "prterun", "srun"];

const LAUNCHER_OPTIONS: &str = "n np c N x H host hosts hostfile machinefile f ppn npernode \
    map-by bind-to rank-by wdir wd prefix rankfile cpu-set ntasks nodes cpus-per-task p t J w o e \
    partition time mem mpi gres cpu-bind m distribution nodelist ntasks-per-node";
const LAUNCHER_PAIRS: &str = "mca gmca prtemca pmixmca genv env";

/// Each wrapper, its options that take a value, and how many operands precede the program.
const WRAPPERS: &[(&str, &str, usize)] = &[
    ("env", "u C unset chdir", 0),
    ("time", "f o format output", 0),
    ("nice", "n adjustment", 0),
    ("ionice", "c n class classdata", 0),
    ("stdbuf", "i o e", 0),
    ("numactl", "C N m i p", 0),
    ("timeout", "k s kill-after signal", 1),
    ("taskset", "", 1),
    ("chrt", "", 1),
    ("exec", "a", 0),
    ("command", "", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("export", "", 0),
];

const LEADING_KEYWORDS: &str = "! { if then elif else while until do";
pub const SHELLS: &str = "sh bash dash zsh ksh";
const INTERPRETERS: &str = "python pypy perl ruby node Rscript julia lua php java octave tclsh";

/// Whether `word` is in a list that is separated by spaces.
pub fn is_among(word: &str, list: &str) -> bool {
    list.as_bytes().split(|&byte| byte == b' ').any(|listed| listed == word.as_bytes())
}

impl<'script> Call<'script> {
    pub fn of(command: &'script SimpleCommand) -> Self {
        let mut call = Self {
            command,
            program: &[],
            arguments: &[],
            ranks: None,
            span: None,
            openmp_threads: None,
        };
        let mut words = &command.words[..];
        while let [first, rest @ ..] = words {
            let name = text(file_name(first));
            words = if assignment(first).is_some() || is_among(name, LEADING_KEYWORDS) {
                rest
            } else if LAUNCHERS.contains(&name.split('.').next().unwrap_or(name))
                && !name.ends_with(".sh")
            {
                let after = skip_options(rest, LAUNCHER_OPTIONS, LAUNCHER_PAIRS);
                let options = &rest[..rest.len() - after.len()];
                let ranks = option_value(options, "-np --np -n --n --ntasks");
                // Open MPI fills its slots, and is told that it has one for each of the job's cores.
                let unstated = if name == "srun" { Count::Unknown } else { Count::Granted };
                call.ranks = Some(ranks.map_or(unstated, Count::read));
                if name == "srun" {
                    let number = |names| Count::read(option_value(options, names)?).literal();
                    let nodes = number("-N --nodes");
                    call.span = Some(Span::Inferred(nodes.and_then(NonZeroU32::new)));
                    if let (None, Some(nodes)) = (ranks, nodes) {
                        let each = number("--ntasks-per-node").unwrap_or(1);
                        call.ranks = Some(Count::Literal(nodes.saturating_mul(each)));
                    }
                    let threads = option_value(options, "-c --cpus-per-task");
                    call.openmp_threads = threads.map(Count::read);
                }
                after
            } else if let Some((_, valued, operands)) =
                WRAPPERS.iter().find(|wrapper| wrapper.0 == name)
            {
                skip_options(rest, valued, "").get(*operands..).unwrap_or_default()
            } else {
                (call.program, call.arguments) = (first, rest);
                break;
            };
        }
        let prefix = &command.words[..command.words.len() - words.len()];
        let stated = prefix.iter().rev().find_map(|word| word.strip_prefix(b"OMP_NUM_THREADS="));
        call.openmp_threads = stated.map(Count::read).or(call.openmp_threads);
        call
    }

    pub fn name(&self) -> &'script str {
        text(file_name(self.program))
    }

    /// `python` for `python3.12`.
    pub fn unversioned_name(&self) -> &'script str {
        self.name().trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
    }

    pub fn subject(&self) -> Option<Subject<'script>> {
        let name = self.unversioned_name();
        let is_shell = is_among(name, SHELLS);
        if !is_shell && !is_among(name, INTERPRETERS) {
            return None;
        }
        let (code_letters, valued) = match name {
            _ if is_shell => ("c", "-o -O -eo -euo"),
            "python" | "pypy" => ("c", "-W -X"),
            "java" => ("", "-cp -classpath --class-path -p"),
            "julia" => ("eE", "-t -p --threads --procs"),
            "php" => ("r", "-d"),
            _ => ("eE", "-I -r"),
        };
        let mut words = self.arguments.iter();
        while let Some(word) = words.next() {
            let Some(option) = word.strip_prefix(b"-").map(text) else {
                return Some(Subject::File(word));
            };
            let is_cluster = option.len() <= 4 && !option.starts_with('-');
            if option == "-eval"
                || is_cluster && option.ends_with(|last| code_letters.contains(last))
            {
                return words.next().map(|code| Subject::Code(code));
            } else if option.is_empty() {
                break;
            } else if is_among(text(word), valued) {
                words.next();
            }
        }
        let code = &self.command.here_document;
        (!code.is_empty()).then_some(Subject::Code(code))
    }

    /// The code of `sh -c CODE`.
    pub fn inner_script(&self) -> Option<Script> {
        match self.subject() {
            Some(Subject::Code(code)) if is_among(self.name(), SHELLS) => Some(Script::split(code)),
            _ => None,
        }
    }
}

fn skip_options<'words>(mut words: &'words [Word], valued: &str, pairs: &str) -> &'words [Word] {
    while let Some(option) = words.first().filter(|word| word.starts_with(b"-")) {
        let length = match text(option).trim_start_matches('-') {
            "" => 1,
            name if is_among(name, pairs) => 3,
            name if is_among(name, valued) => 2,
            _ => 1,
        };
        words = words.get(length..).unwrap_or_default();
    }
    words
}

/// The value of the first of `options` that is given, as `-T 4`, `-T4` or `--threads=4`.
pub fn option_value<'words>(words: &'words [Word], options: &str) -> Option<&'words [u8]> {
    words.iter().enumerate().find_map(|(index, word)| {
        options.split(' ').find_map(|option| match word.strip_prefix(option.as_bytes())? {
            [] => words.get(index + 1).map(Vec::as_slice),
            [b'=', value @ ..] => Some(value),
            value @ [b'0'..=b'9' | b'$' | b'`' | 0, ..] if option.len() == 2 => Some(value),
            _ => None,
        })
    })
}
