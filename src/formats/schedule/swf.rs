//! The Standard Workload Format.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use super::{Row, rounded};
use crate::model::Node;

/// In order of submission, as the format asks. The output is buffered here.
pub fn write_swf(output: impl Write, nodes: &[Node], rows: &[Row]) -> io::Result<()> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| row.submit);
    let users = numbers(rows.iter().map(|row| row.user));
    let programs = numbers(rows.iter().map(|row| row.program));
    let partitions = numbers(rows.iter().map(|row| row.partition));
    let processors: u64 = nodes.iter().map(|node| u64::from(node.cores.0)).sum();
    let mut output = BufWriter::new(output);
    writeln!(output, "; Version: 2.2\n; Conversion: corun {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(output, "; MaxJobs: {0}\n; MaxRecords: {0}\n; Preemption: No", rows.len())?;
    writeln!(output, "; MaxNodes: {}\n; MaxProcs: {processors}", nodes.len())?;
    for row in rows {
        let Row { number, cores, .. } = row;
        let [submit, wait, run, estimate] =
            [row.submit, row.start - row.submit, row.end - row.start, row.estimate].map(rounded);
        let status = u8::from(row.succeeded);
        let (user, program) = (users[row.user], programs[row.program]);
        write!(
            output,
            "{number} {submit} {wait} {run} {cores} -1 -1 {cores} {estimate} -1 {status} "
        )?;
        writeln!(output, "{user} -1 {program} -1 {} -1 -1", partitions[row.partition])?;
    }
    output.flush()
}

/// A name that is a number keeps it. The others follow the largest, in order of appearance.
fn numbers<'name>(names: impl Iterator<Item = &'name str> + Clone) -> BTreeMap<&'name str, i64> {
    let own = |name: &str| {
        let is_plain = name == "0" || !name.starts_with(['0', '+']);
        name.parse::<u32>().ok().filter(|_| is_plain).map(i64::from)
    };
    let mut last = names.clone().filter_map(own).max().unwrap_or(0);
    let mut numbers = BTreeMap::from([("", -1)]);
    for name in names {
        numbers.entry(name).or_insert_with(|| {
            own(name).unwrap_or_else(|| {
                last += 1;
                last
            })
        });
    }
    numbers
}
