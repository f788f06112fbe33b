//! Where a matrix's labels and cells stand.

use std::collections::{BTreeMap, BTreeSet};

use super::super::columns::{DECIMALS, NAMES};
use super::super::names::{is_blank, is_summary, unprotect};
use super::super::numbers::{Notation, Unreadable};
use super::super::sheet::{MOST_ROWS, Row, Sheet, column_name};
use crate::formats::{InputError, Origin};

/// Whether this labels the row or column of times with no co-runner.
fn is_alone(label: &str) -> bool {
    const LABELS: [&str; 10] = [
        "alone",
        "solo",
        "isolated",
        "isolation",
        "standalone",
        "baseline",
        "exclusive",
        "idle",
        "none",
        "nothing",
    ];
    const FILLERS: [&str; 8] = ["s", "sec", "secs", "seconds", "time", "run", "runtime", "in"];
    let mut words = words(label).into_iter().filter(|word| !FILLERS.contains(&word.as_str()));
    words.next().is_some_and(|word| LABELS.contains(&word.as_str())) && words.next().is_none()
}

pub fn words(text: &str) -> Vec<String> {
    let words = text.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Finds the row whose titles come back as labels of the rows below, or mean "alone".
pub fn find(origin: &Origin, text: &str) -> Option<Result<Sheet, InputError>> {
    Sheet::find(origin, text, |header, below| {
        let labels: BTreeSet<String> =
            below.iter().filter_map(|row| Some(row.filled().next()?.1.to_lowercase())).collect();
        let has_numbers = below.iter().any(|row| row.filled().nth(1).is_some());
        let is_label = |title: &str| labels.contains(&title.to_lowercase()) || is_alone(title);
        let titles = header.filled().filter(|&(column, title)| column > 0 && is_label(title));
        // A row of a long table names apps too, but it also holds a time.
        let has_time = header.filled().any(|(_, title)| is_number(title) && !is_label(title));
        if has_numbers && !has_time { 2 * titles.count() } else { 0 }
    })
}

pub struct Entry<'sheet> {
    pub victim: &'sheet str,
    /// `None` for the time alone.
    pub neighbour: Option<&'sheet str>,
    pub value: f64,
    /// It was written as `1.2x`.
    pub is_ratio: bool,
}

/// The corner's text, and the filled cells.
pub fn entries(sheet: &Sheet) -> Result<(&str, Vec<Entry<'_>>), InputError> {
    let layout = Layout::new(sheet)?;
    let cells = sheet
        .rows
        .iter()
        .flat_map(|row| row.filled().filter(|&(column, _)| column > layout.labels));
    let notation = Notation::of(cells.map(|(_, cell)| without_times(cell)));
    let mut entries = Vec::new();
    for row in &sheet.rows {
        layout.read(row, notation, &mut entries)?;
        if entries.len() > MOST_ROWS {
            let origin = sheet.origin.at_line(row.line);
            return Err(origin.error("the matrix has more than 5,000,000 times", "keep fewer apps"));
        }
    }
    Ok((layout.corner, entries))
}

fn is_number(cell: &str) -> bool {
    Notation::default().number(cell) != Err(Unreadable::NotANumber)
}

fn without_times(cell: &str) -> &str {
    cell.trim_end_matches(['x', 'X', '×']).trim_end()
}

struct Layout<'sheet> {
    sheet: &'sheet Sheet,
    /// The column that names the victims.
    labels: usize,
    /// R leaves the corner out, so that each title stands one column to the left of its cells.
    shift: usize,
    corner: &'sheet str,
    /// The row label that each title stands for, whatever its letter case.
    spellings: BTreeMap<String, &'sheet str>,
}

impl<'sheet> Layout<'sheet> {
    fn new(sheet: &'sheet Sheet) -> Result<Self, InputError> {
        let first_columns = sheet.rows.iter().filter_map(|row| Some(row.filled().next()?.0));
        let labels = first_columns.min().unwrap_or(0);
        let names = sheet.rows.iter().map(|row| unprotect(row.cell(labels)));
        let spellings: BTreeMap<_, _> = names.map(|name| (name.to_lowercase(), name)).collect();
        let first = sheet.header.cell(labels);
        let is_title =
            !first.is_empty() && (spellings.contains_key(&first.to_lowercase()) || is_alone(first));
        let (shift, corner) = if is_title { (1, "") } else { (0, first) };
        let origin = sheet.origin.at_line(sheet.header.line);
        for (_, title) in sheet.header.filled().filter(|&(column, _)| column + shift > labels) {
            let is_app = spellings.contains_key(&title.to_lowercase());
            if is_statistic(title) || (!is_app && NAMES.contains(&column_name(title).as_str())) {
                let problem =
                    format!("the matrix's column `{title}` does not look like a co-runner");
                return Err(origin.error(
                    problem,
                    "remove it, or use a table with one row for each measurement",
                ));
            }
        }
        Ok(Self { sheet, labels, shift, corner, spellings })
    }

    fn title(&self, column: usize) -> &'sheet str {
        let title = unprotect(self.sheet.header.cell(column - self.shift));
        let is_exact =
            || self.sheet.rows.iter().any(|row| unprotect(row.cell(self.labels)) == title);
        let spelling = self.spellings.get(&title.to_lowercase()).copied();
        spelling.filter(|&spelling| spelling == title || !is_exact()).unwrap_or(title)
    }

    fn read(
        &self,
        row: &'sheet Row,
        notation: Notation,
        entries: &mut Vec<Entry<'sheet>>,
    ) -> Result<(), InputError> {
        let origin = self.sheet.origin.at_line(row.line);
        let label = row.cell(self.labels);
        let is_title = || self.sheet.header.filled().any(|(_, title)| title == label);
        if label.is_empty() || (is_number(label) && !is_title()) {
            return Err(origin.error("the row names no victim", "name the app in the first column"));
        }
        if is_statistic(label) {
            let problem = format!("`{label}` looks like a summary of other rows");
            return Err(origin.error(problem, "remove the row"));
        }
        for (column, cell) in
            row.filled().filter(|&(column, cell)| column > self.labels && !is_blank(cell))
        {
            let (label, title) = (unprotect(label), self.title(column));
            if title.is_empty() {
                return Err(self.sheet.stray(row, column));
            }
            let error = |problem: &str, remedy| {
                origin.error(format!("`{cell}` in column `{title}` {problem}"), remedy)
            };
            let number = without_times(cell);
            let value = match notation.number(number) {
                Ok(value) if value > 0.0 => value,
                Ok(0.0) => return Err(error("is zero", CELL)),
                Ok(_) => return Err(error("is negative", CELL)),
                Err(Unreadable::NotANumber) => return Err(error("is not a number", CELL)),
                Err(Unreadable::Ambiguous) => {
                    return Err(error("could mean decimals or thousands", DECIMALS));
                }
            };
            let (victim, neighbour) = match (is_alone(label), is_alone(title)) {
                (true, true) => continue,
                (true, false) => (title, None),
                (false, alone) => (label, (!alone).then_some(title)),
            };
            entries.push(Entry { victim, neighbour, value, is_ratio: number != cell });
        }
        Ok(())
    }
}

const CELL: &str = "write plain seconds or a slowdown above zero, `inf` if the two cannot run \
    together, or nothing if they were not measured";

fn is_statistic(label: &str) -> bool {
    let names = ["mean", "avg", "geomean", "median", "max", "min", "sum"];
    is_summary(label) || names.iter().any(|name| label.eq_ignore_ascii_case(name))
}
