//! The jobs CSV of Batsim, which Evalys draws.

use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;

use super::processors::Processors;
use super::{Row, rounded};
use crate::formats::table::names::protect;
use crate::formats::table::output::into_io_error;
use crate::model::{Node, Seconds};

const COLUMNS: [&str; 17] = [
    "job_id",
    "workload_name",
    "submission_time",
    "requested_number_of_resources",
    "requested_time",
    "success",
    "starting_time",
    "execution_time",
    "finish_time",
    "waiting_time",
    "turnaround_time",
    "stretch",
    "allocated_resources",
    "name",
    "user",
    "program",
    "partition",
];

/// In order of start. The output is buffered here.
pub fn write_evalys(output: impl Write, nodes: &[Node], rows: &[Row]) -> io::Result<()> {
    let mut rows = Vec::from_iter(rows);
    // A job that takes no time gives its cores back before the others of that moment start.
    rows.sort_by_key(|row| (row.start, row.end > row.start));
    let mut processors = Processors::new(nodes);
    let mut writer = csv::Writer::from_writer(output);
    writer.write_record(COLUMNS).map_err(into_io_error)?;
    for row in rows {
        let (run, flow) = (row.end - row.start, row.end - row.submit);
        let time = |time| Cow::from(rounded(time).to_string());
        let cells: [Cow<str>; COLUMNS.len()] = [
            row.number.to_string().into(),
            "corun".into(),
            time(row.submit),
            row.cores.to_string().into(),
            time(row.estimate),
            if row.succeeded { "1" } else { "0" }.into(),
            time(row.start),
            time(run),
            time(row.end),
            time(row.start - row.submit),
            time(flow),
            if run > Seconds::ZERO { format!("{:.6}", flow / run).into() } else { "".into() },
            intervals(&processors.assign(row)).into(),
            text(row.name),
            text(row.user),
            text(row.program),
            text(row.partition),
        ];
        writer.write_record(cells.iter().map(|cell| cell.as_bytes())).map_err(into_io_error)?;
    }
    writer.flush()
}

fn text(name: &str) -> Cow<'_, str> {
    if name.is_empty() { name.into() } else { protect(name) }
}

/// As in `0-3 8`.
fn intervals(runs: &[Range<u64>]) -> String {
    let interval = |run: &Range<u64>| match run.end - 1 {
        last if last == run.start => last.to_string(),
        last => format!("{}-{last}", run.start),
    };
    Vec::from_iter(runs.iter().map(interval)).join(" ")
}
