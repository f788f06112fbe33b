//! The page of a plan.

use maud::html;

use crate::model::Seconds;
use crate::report::page::layout::{Answer, page};
use crate::report::page::schedule::{Origin, Schedule};
use crate::report::page::{Chronicle, Findings};
use crate::report::words::count;
use crate::sim::Stint;

pub fn plan(
    source: &str,
    stints: &[Stint],
    chronicle: &Chronicle<'_>,
    findings: &Findings,
) -> String {
    let schedule = Schedule::new(chronicle, Origin::Predicted, Seconds::ZERO);
    let (subject, jobs) = (super::subject("plan", source), count(stints.len(), "job"));
    let measurements = findings.sections("From the measurements behind the plan.");
    let unknown = stints.iter().filter(|stint| stint.alone.is_none()).count();
    if unknown > 0 {
        let answer = Answer {
            subject,
            headline: format!("No time is known for {unknown} of {jobs}"),
            against: format!(
                "So the plan gives an order and widths for {}, but no end.",
                schedule.machine()
            ),
            held_back: "corun run learns as it goes, and corun profile measures beforehand."
                .to_owned(),
            notes: Vec::new(),
        };
        let remark = "The lengths of unknown jobs are guesses, and so is every time after them.";
        return page(&answer, html! { (schedule.timeline(remark)) (measurements) });
    }
    let mut notes = vec!["Nothing was run. Every time in the plan is a prediction.".to_owned()];
    notes.extend(schedule.notes());
    let answer = Answer {
        subject,
        headline: format!("Predicted: {jobs} in about {} on {}", chronicle.end, schedule.machine()),
        against: schedule.against(),
        held_back: schedule.held_back(),
        notes,
    };
    page(
        &answer,
        html! { (schedule.timeline("")) (schedule.bounds()) (measurements) (schedule.jobs()) },
    )
}
