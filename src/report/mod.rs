//! What people see: the jobs' output, progress, summaries and reasons.

pub mod coscheduling;
mod echo;
pub mod matching;
pub mod page;
pub mod plan;
pub mod profile;
mod progress;
pub mod remedies;
pub mod run;
pub mod simulation;
mod view;
pub mod words;

use std::cell::RefCell;
use std::io::{self, Write};

use comfy_table::{Row, Table, presets};

pub use self::echo::Echoing;
pub use self::view::View;

/// Aligned columns, with no rules.
pub fn table<Header: Into<Row>, Cells: Into<Row>>(
    header: Header,
    rows: impl IntoIterator<Item = Cells>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 1));
    }
    table.trim_fmt()
}

/// Tells the user something on standard error. If that is closed, there is nobody to tell.
/// Messages quote users' files, so nothing that a terminal would obey gets through.
pub fn say(message: impl std::fmt::Display) {
    let message = words::printable_lines(&message.to_string());
    OVERHEARD.with_borrow_mut(|overheard| match overheard {
        Some(messages) => messages.push(message),
        None => drop(writeln!(io::stderr(), "corun: {message}")),
    })
}

thread_local! {
    static OVERHEARD: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Keeps what `work` says on this thread off standard error, which is not a library's to write to.
pub fn overhear<Output>(work: impl FnOnce() -> Output) -> (Output, Vec<String>) {
    OVERHEARD.set(Some(Vec::new()));
    let output = work();
    (output, OVERHEARD.take().unwrap_or_default())
}

pub fn is_overheard() -> bool {
    OVERHEARD.with_borrow(Option::is_some)
}
