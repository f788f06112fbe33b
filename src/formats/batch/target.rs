//! The `target` and `simulated` tables of a job.

use super::settings::Settings;
use crate::formats::progress::ProgressPattern;
use crate::formats::toml_file::{Entry, Schema, set};
use crate::formats::{InputError, Origin};
use crate::model::{Script, Seconds, Target};

const DAY: Seconds = Seconds(86_400.0);
/// Each level of load is an event, over and over for as long as the batch runs.
const SHORTEST_LEVEL: Seconds = Seconds(1.0);

const TARGET: Schema<(Target, Option<ProgressPattern>)> = Schema {
    place: "`target`, as in target = { slowdown = 1.2 }",
    keys: &[
        ("slowdown", "1.2", |entry, (target, _)| set(&mut target.slowdown, entry.at_least(1.0))),
        ("rate", "500", |entry, (target, _)| set(&mut target.rate, entry.positive())),
        ("ceiling", "2.5", |entry, (target, _)| set(&mut target.ceiling, entry.positive())),
        ("watch", r"'p99 ([\d.]+)'", |entry, (_, watch)| {
            let pattern = ProgressPattern::parse(&entry.filled()?)?;
            let has_number = !pattern.counts_matches();
            set(
                watch,
                has_number.then_some(pattern).ok_or("it has no (group) around the number".into()),
            )
        }),
    ],
    synonyms: &[
        ("slowdown", &["max_slowdown", "most_slowdown"]),
        ("rate", &["min_rate", "least_rate", "throughput"]),
        ("ceiling", &["max", "below", "latency", "p99", "limit"]),
        ("watch", &["pattern", "regex", "metric"]),
    ],
};

/// The apps of its phases are known by name until the batch is built.
const SIMULATED: Schema<(Script, Vec<String>)> = Schema {
    place: "`simulated`, as in simulated = { load = [0.2, 0.8] }",
    keys: &[
        ("phases", r#"["sort", "stream"]"#, |entry, (_, phases)| {
            entry.each(Entry::filled).map(|names| *phases = names)
        }),
        ("load", "[0.2, 0.8]", |entry, (script, _)| {
            entry.each(Entry::positive).map(|load| script.load = load)
        }),
        ("period", r#""24h""#, |entry, (script, _)| {
            entry.seconds().map(|period| script.period = period)
        }),
        ("rate", "1000", |entry, (script, _)| set(&mut script.rate, entry.positive())),
        ("latency", "0.5", |entry, (script, _)| set(&mut script.latency, entry.positive())),
    ],
    synonyms: &[],
};

pub fn read_target(table: Entry, settings: &mut Settings) -> Result<(), InputError> {
    let mut stated = Default::default();
    TARGET.apply(table, &mut stated)?;
    let (target, watch) = stated;
    if target == Target::default() || watch.is_some() && target.ceiling.is_none() {
        return Err(table.origin().error(
            "`target` states no limit",
            "add `slowdown`, `rate`, or `ceiling` for what `watch` finds",
        ));
    }
    (settings.particulars.target, settings.gauge) = (Some(target), watch);
    Ok(())
}

pub fn read_simulated(table: Entry, settings: &mut Settings) -> Result<(), InputError> {
    let mut stated = (Script { period: DAY, ..Script::default() }, Vec::new());
    SIMULATED.apply(table, &mut stated)?;
    if stated.0.period < SHORTEST_LEVEL * stated.0.load.len() as f64 {
        return Err(table
            .origin()
            .error("each level of `load` would last under a second", "raise `period`"));
    }
    (settings.particulars.script, settings.phases) = (Some(stated.0), stated.1);
    Ok(())
}

/// Refuses a target that nothing in a real run would show, and keys that do not go together.
pub fn check(settings: &Settings, origin: &Origin) -> Result<(), InputError> {
    let is_service = settings.particulars.is_service;
    let has_load =
        settings.particulars.script.as_ref().is_some_and(|script| !script.load.is_empty());
    let is_runnable = settings.run.is_some() || settings.synthetic.is_some();
    let target = settings.particulars.target.filter(|_| is_runnable).unwrap_or_default();
    let (problem, remedy) = if target.needs_progress() && settings.progress.is_none() {
        (
            "this job's target has no signal to watch: nothing shows its progress",
            r"add a pattern for a count that it prints, as in progress = 'step (\d+)'",
        )
    } else if target.ceiling.is_some() && settings.gauge.is_none() {
        (
            "this job's target has no signal to watch: nothing says which number has the ceiling",
            r"add a pattern to `target`, as in watch = 'p99 ([\d.]+)'",
        )
    } else if settings.checkpoint.is_some() && (is_service || settings.run.is_none() && is_runnable)
    {
        ("a service or a synthetic job takes no checkpoints", "write checkpoint = false for it")
    } else if settings.particulars.span.is_some()
        && (settings.synthetic.is_some() || settings.particulars.target.is_some() || is_service)
    {
        ("a service, a synthetic job, or a job with a target stays on one node", "remove `nodes`")
    } else if has_load && !is_service {
        ("only a service has a `load`", "add service = true, or use `phases`")
    } else if !settings.phases.is_empty() && (is_service || settings.synthetic.is_some()) {
        (
            "a service or a synthetic job has no `phases` of other apps",
            "remove them; a service may have a `load`",
        )
    } else {
        return Ok(());
    };
    Err(origin.error(problem, remedy))
}
