//! A run in Chrome's Trace Event Format, which Perfetto opens.
//!
//! A node is a process and a lane is a thread. Slices of one thread must not overlap in part, which
//! lanes see to. Times are in microseconds.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::chronicle::Chronicle;
use super::lanes::Lanes;
use crate::model::{Action, NodeId, Seconds};

pub fn write(output: &mut impl Write, chronicle: &Chronicle<'_>) -> io::Result<()> {
    let lanes = Lanes::new(chronicle);
    // Viewers keep 0 for the kernel, and take a thread with a process's id for its main thread.
    let process = |node: NodeId| u64::from(node.0) + 1;
    let first_thread = chronicle.directory.nodes.len() as u64 + 1;
    let threads = BTreeMap::from_iter(lanes.tracks.iter().copied().zip(first_thread..));

    output.write_all(b"{\"displayTimeUnit\":\"ms\",\"traceEvents\":[")?;
    let mut separator = "\n";
    let mut emit = |event: Value| {
        write!(output, "{}", std::mem::replace(&mut separator, ",\n"))?;
        serde_json::to_writer(&mut *output, &event).map_err(io::Error::from)
    };
    for (node, place) in chronicle.directory.nodes.iter() {
        emit(json!({
            "ph": "M", "name": "process_name", "pid": process(node), "args": {"name": place.name},
        }))?;
    }
    for (&(node, lane), thread) in &threads {
        emit(json!({
            "ph": "M", "name": "thread_name", "pid": process(node), "tid": thread,
            "args": {"name": lane.label()},
        }))?;
    }
    for (span, tracks) in chronicle.spans.iter().zip(&lanes.of_spans) {
        let (job, start) = (&chronicle.directory.jobs[span.attempt.job], microseconds(span.start));
        let details = json!({
            "job": span.attempt.job, "attempt": span.attempt.number, "app": job.app,
            "cores": span.allocation.width, "reason": chronicle.reason(span.cause),
            "outcome": span.verdict.map(|verdict| chronicle.reason(verdict)),
        });
        for track in tracks {
            emit(json!({
                "ph": "X", "cat": "job", "name": job.name,
                "pid": process(track.0), "tid": threads[track],
                "ts": start, "dur": microseconds(span.end) - start, "args": details,
            }))?;
        }
    }
    for mark in &chronicle.marks {
        let (node, thread, scope) =
            match (mark.action, mark.span.and_then(|span| lanes.of_spans[span].first())) {
                (&Action::Outage { node, .. }, _) => (node, process(node), "p"),
                (_, Some(track)) => (track.0, threads[track], "t"),
                _ => continue,
            };
        emit(json!({
            "ph": "i", "s": scope, "cat": "incident", "name": mark.kind.noun(),
            "pid": process(node), "tid": thread, "ts": microseconds(mark.at),
            "args": {"job": mark.action.job(), "reason": chronicle.describe(mark)},
        }))?;
    }
    output.write_all(b"\n]}\n")
}

/// Whole, so that a slice that starts as another ends is not taken to overlap it.
fn microseconds(time: Seconds) -> u64 {
    (time.0 * 1e6).round() as u64
}
