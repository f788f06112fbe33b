//! The page of a profile.

use maud::html;

use crate::formats::batch::Batch;
use crate::learn::profiling::Profiler;
use crate::report::page::charts::bars::{self, Bar};
use crate::report::page::layout::{Answer, page, section};
use crate::report::page::{Findings, text};
use crate::report::profile::Mishap;
use crate::report::profile::Tally;
use crate::report::words::{count, verdict};

const MOST_LISTED: usize = 24;
/// With this part of the budget spent, the budget is what ended it.
const NEARLY_ALL: f64 = 0.9;

/// `profiler` is that of the first kind of node.
pub fn profile(
    batch: &Batch,
    profiler: &Profiler<'_>,
    tally: &Tally,
    was_cut: bool,
    findings: &Findings,
) -> String {
    let (budget, subjects) = (profiler.budget(), profiler.subjects());
    let timed = Vec::from_iter(
        subjects.iter().filter_map(|subject| Some((subject.app, subject.seconds()?))),
    );
    let ending = match () {
        _ if was_cut => "it was stopped early",
        _ if tally.spent / budget >= NEARLY_ALL => "the budget",
        _ if timed.is_empty() => "no app could be timed",
        _ => "no further trial was both worth its time and within the budget",
    };
    let no_pair = match findings.has_pairs() {
        true => "No app was seen to slow another beyond the noise.",
        false => "No app was timed beside another.",
    };
    let mut notes = vec![findings.worst_pair().unwrap_or(no_pair.to_owned())];
    if timed.len() < subjects.len() {
        notes.push(
            "An app is timed only by a run alone that ends undisturbed by other work.".to_owned(),
        );
    }
    notes.extend(tally.mishaps.iter().take(MOST_LISTED).map(|mishap| match *mishap {
        // Without the path of its log, since pages get passed around.
        Mishap::Job { job, status, exit, .. } => format!(
            "“{}” {}, so it was not run again.",
            text::name(&batch.specs[job].name),
            verdict(status, exit)
        ),
        Mishap::Kernel { .. } => text::clip(&mishap.text(batch), 400),
    }));
    let of_budget =
        if budget.is_finite() { format!("The budget was {budget}. ") } else { String::new() };
    let answer = Answer {
        subject: super::subject("profile", &batch.source),
        headline: format!("{} took {}", count(tally.trials, "trial"), tally.spent),
        against: format!(
            "{of_budget}It timed {} of {}.",
            timed.len(),
            count(subjects.len(), "app")
        ),
        held_back: format!("What ended it: {ending}."),
        notes,
    };
    let bars = timed
        .iter()
        .take(MOST_LISTED)
        .map(|&(app, time)| Bar::new(&batch.apps[app], time.0, time.to_string()).stressed());
    let body = html! {
        @if !timed.is_empty() {
            (section(
                "Measured time alone",
                &format!("The middle time of one job of each app, for up to {MOST_LISTED} apps."),
                bars::chart("Times alone", &Vec::from_iter(bars)),
            ))
        }
        (findings.sections("From these trials and the store."))
    };
    page(&answer, body)
}
