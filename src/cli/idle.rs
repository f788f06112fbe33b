//! Flags that are valid, but have no effect beside the others given, or not the one meant.

use std::path::PathBuf;

use clap::ArgMatches;
use clap::parser::ValueSource;

use crate::formats::batch::is_job_file;
use crate::report::say;

/// A flag, and those of which it needs one.
const NEEDS: [(&str, &[&str]); 4] = [
    ("slice", &["timeshare"]),
    ("jobs-per-core", &["timeshare"]),
    ("threshold", &["pair"]),
    ("period", &["mtbf", "failures"]),
];
const MOVE_COSTS: [&str; 2] = ["move-cost", "migration-cost"];
const POLICIES: [&str; 6] = ["order", "place", "pair", "split", "rebalance", "objective"];

/// They are not refused, so that a script can give the same flags to several commands.
pub fn warn_of_idle_flags(matches: &ArgMatches) {
    let Some((command @ ("run" | "plan" | "profile" | "simulate"), given)) = matches.subcommand()
    else {
        return;
    };
    let is_given = |flag: &str| {
        let id = flag.replace('-', "_");
        given.ids().any(|known| *known == *id)
            && given.value_source(&id) == Some(ValueSource::CommandLine)
    };
    for (flag, needs) in NEEDS {
        if is_given(flag) && !needs.iter().any(|needed| is_given(needed)) {
            say(format!("--{flag} has no effect without --{}", needs[0]));
        }
    }
    let limit = given.try_get_raw("jobs").ok().flatten().and_then(|mut typed| typed.next());
    let beyond_cores = limit.and_then(|limit| limit.to_str()?.strip_prefix('+'));
    if let Some(count) = beyond_cores.filter(|&count| count != "0") {
        say(format!(
            "-j +{count} runs at most {count} at once: unlike GNU parallel, corun does not add the cores\n  \
             help: leave -j out so that corun chooses"
        ));
    }
    // A live run can lose a node, whatever it was told to expect.
    let can_fail = command == "run" || is_given("mtbf") || is_given("failures");
    if is_given("downtime") && !can_fail {
        say("--downtime has no effect without --mtbf");
    }
    let workload = given.try_get_one::<PathBuf>("workload").ok().flatten();
    let is_log = workload.is_some_and(|path| !is_job_file(path));
    for flag in MOVE_COSTS.into_iter().filter(|flag| is_log && is_given(flag)) {
        say(format!("--{flag} has no effect on a log, whose jobs never move"));
    }
    for flag in POLICIES.into_iter().filter(|flag| command == "profile" && is_given(flag)) {
        say(format!("--{flag} has no effect on `profile`, which arranges its own trials"));
    }
}
