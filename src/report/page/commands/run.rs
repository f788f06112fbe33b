//! The page of a run.

use maud::html;

use crate::model::{Seconds, Status};
use crate::report::page::layout::{Answer, page};
use crate::report::page::schedule::{Origin, Schedule};
use crate::report::page::{Chronicle, Findings};
use crate::report::run::tally;
use crate::report::words::count;
use crate::store::runs::{Ledger, RunState};

pub fn run(ledger: &Ledger, chronicle: &Chronicle<'_>, findings: &Findings) -> String {
    let schedule = Schedule::new(chronicle, Origin::Measured, Seconds::ZERO);
    let (took, machine, counts) = (chronicle.end, schedule.machine(), ledger.counts());
    let jobs = count(schedule.started(), "job");
    let failed: usize =
        [Status::Failed, Status::TimedOut].iter().filter_map(|status| counts.get(status)).sum();
    let was_stopped = counts.contains_key(&Status::Cancelled);
    let headline = match ledger.state {
        RunState::Running => format!("Still running, with its last step at {took}"),
        RunState::Crashed => format!("Broke off after {took} on {machine}"),
        _ if was_stopped => format!("Stopped after {took} on {machine}"),
        _ if schedule.started() == 0 => "No job had to run".to_owned(),
        _ if failed > 0 => format!("{jobs} took {took} on {machine}, and {failed} failed"),
        _ => format!("{jobs} took {took} on {machine}"),
    };
    let earlier = match ledger.roster.jobs.values().filter(|job| job.earlier.is_some()).count() {
        0 => String::new(),
        jobs => format!(" ({jobs} in an earlier run)"),
    };
    let mut notes = vec![format!("Run {}: {}{earlier}.", ledger.roster.id(), tally(ledger))];
    if was_stopped || matches!(ledger.state, RunState::Running | RunState::Crashed) {
        notes.push("The times and bounds cover only what had run by then.".to_owned());
    }
    notes.extend(schedule.notes());
    notes.extend(findings.worst_pair());
    let answer = Answer {
        subject: super::subject("run", &ledger.roster.header.source),
        headline,
        against: schedule.against(),
        held_back: schedule.held_back(),
        notes,
    };
    let body = html! {
        (schedule.timeline(""))
        (schedule.bounds())
        (findings.sections("From all that the store held when this page was drawn."))
        (schedule.jobs())
    };
    page(&answer, body)
}
