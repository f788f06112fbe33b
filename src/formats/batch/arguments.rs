//! `'CMD {}' ::: ARGS`, as in GNU parallel.

use std::ffi::OsString;

use super::builder::{Builder, MOST_JOBS};
use super::form::Texts;
use super::grouping::{self, Grouping};
use super::lines;
use super::lists::{Lists, Row};
use super::placeholder::{Dialect, Syntax};
use super::settings::Settings;
use super::spec::Run;
use super::template::{Template, Values};
use crate::formats::pattern::Pattern;
use crate::formats::{InputError, Origin};

/// Of a batch whose jobs have several each, unless they come as a stream.
const MOST_ROWS: usize = 5 * MOST_JOBS;

/// How lists are cut into arguments, and how those are put into the command.
#[derive(Default)]
pub struct ArgumentRules {
    pub columns: Option<Pattern>,
    /// What ends an item of a file, in place of a line's end.
    pub delimiter: Option<Vec<u8>>,
    /// Lists that come before those which follow the command.
    pub files: Vec<OsString>,
    pub is_linked: bool,
    /// The first item of each list names its columns.
    pub has_header: bool,
    pub grouping: Option<Grouping>,
    pub dialect: Dialect,
}

/// What one part of a stream leaves to the next.
#[derive(Default)]
pub struct Remainder {
    columns: Vec<String>,
    /// The rows of a group that could take more.
    rows: Vec<Row>,
}

impl ArgumentRules {
    /// Whether a flag was given that makes sense only for a command with arguments.
    pub fn are_given(&self) -> bool {
        self.columns.is_some()
            || self.delimiter.is_some()
            || !self.files.is_empty()
            || self.is_linked
            || self.has_header
            || self.grouping.is_some()
            || self.dialect.replacement.is_some()
    }

    pub fn rows_per_job(&self) -> usize {
        self.grouping.map_or(1, Grouping::usual_rows)
    }
}

pub fn command_line() -> Origin {
    Origin::new("the command line")
}

pub fn parse(command: &[u8], dialect: &Dialect) -> Result<Template, InputError> {
    let dialect = &Dialect { jobs: Some(MOST_JOBS), ..dialect.clone() };
    Template::code(command, Syntax { names: &[], arguments: true, dialect, settings: &[] })
        .map_err(|(problem, remedy)| command_line().error(problem, remedy))
}

pub fn has_placeholder(command: &[u8], dialect: &Dialect) -> Result<bool, InputError> {
    Ok(parse(command, dialect)?.uses_arguments() || dialect.counts_jobs(command))
}

/// The words of the `lists` start with a separator. Unless this `is_last` part of its input, it
/// returns what the next needs.
pub fn read(
    (command, lists): (&[u8], (&[OsString], &Texts)),
    (earlier, is_last): (&Remainder, bool),
    (rules, defaults): (&ArgumentRules, &Settings),
    builder: &mut Builder,
) -> Result<Remainder, InputError> {
    let origin = command_line();
    let lists = Lists::read(lists, rules, &earlier.columns, |rows| match rules.grouping {
        None => builder.check_limit(defaults, rows, &origin),
        Some(_) if rows <= MOST_ROWS => Ok(()),
        Some(_) => Err(origin.error("there are more than 5,000,000 arguments", "pipe them in")),
    })?;
    let mut left = Remainder { columns: lists.columns.clone(), rows: Vec::new() };
    if rules.has_header && left.columns.is_empty() {
        return Ok(left);
    }
    let mut dialect = Dialect { columns: left.columns.clone(), ..rules.dialect.clone() };
    let mut code = command.trim_ascii().to_vec();
    let all = dialect.replacement.clone().unwrap_or(b"{}".into());
    let arguments_are_commands = code.is_empty() || code == all;
    if !has_placeholder(&code, &dialect)? {
        code.extend([b" ", &all[..]].concat());
    }
    let (count, rows): (usize, Box<dyn Iterator<Item = Row>>) = match rules.grouping {
        None => (lists.count(), Box::new(lists.rows())),
        Some(grouping) => {
            left.rows.extend(earlier.rows.iter().cloned().chain(lists.rows()));
            let room = grouping::room(&code, builder.surroundings());
            let sizes = sizes(&parse(&code, &dialect)?, &left.rows)?;
            let groups = grouping.divide(&sizes, room, dialect.slots, is_last);
            let count = groups.len();
            builder.check_limit(defaults, count, &origin)?;
            let mut rows = left.rows.drain(..groups.last().map_or(0, |last| last.end));
            let joined = groups.iter().filter_map(|group| {
                let mut first = rows.next()?;
                first.values.extend(rows.by_ref().take(group.len() - 1).flat_map(|row| row.values));
                first.values.retain(|_| grouping.most_rows != Some(0));
                Some(first)
            });
            (count, Box::new(Vec::from_iter(joined).into_iter()))
        }
    };
    dialect.jobs = is_last.then_some(count * defaults.jobs_per_row());
    let settings = Settings { run: Some(Run::Code(code)), ..defaults.clone() };
    let family = builder.family(&settings, Some(&dialect), &origin)?;
    for Row { values, origin } in rows {
        if arguments_are_commands {
            lines::add(&values.join(&b' '), defaults, &origin, builder)?;
        } else {
            builder.add_row(&family, values.into(), &origin)?;
        }
    }
    Ok(left)
}

/// What each row adds to a command. Each is checked by itself, so that an error has its own line.
fn sizes(template: &Template, rows: &[Row]) -> Result<Vec<usize>, InputError> {
    let (bare, uses) =
        (template.fill(&Values::default(), b"").len(), template.uses_of_all_arguments());
    let size = |row: &Row| {
        let values = Values { arguments: row.values[..].into(), ..Values::default() };
        template.check(&values).map_err(|(problem, remedy)| row.origin.error(problem, remedy))?;
        Ok(grouping::size(template.fill(&values, b"").len() - bare, row.values.len() * uses))
    };
    rows.iter().map(size).collect()
}
