//! What the pages of a run, a plan and a simulation have in common.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::account::{Account, Chain, Use};
use super::charts::bars::{self, Bar};
use super::charts::timeline;
use super::chronicle::{Chronicle, Incident};
use super::layout::{section, table};
use super::text::{self, percent};
use crate::model::Seconds;
use crate::report::words;

/// With this part of the cores' time in work, or of the makespan in one chain, that is the limit.
const NEARLY_ALL: f64 = 0.9;
const MOST_JOBS_LISTED: usize = 25;
const IN_TURN: &str = "The jobs one after another";

/// Where the times come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Measured,
    Predicted,
    Simulated,
}

impl Origin {
    fn title(self, noun: &str) -> String {
        match self {
            Self::Measured => noun[..1].to_uppercase() + &noun[1..],
            Self::Predicted => format!("Predicted {noun}"),
            Self::Simulated => format!("Simulated {noun}"),
        }
    }

    fn tense(self, past: &'static str, supposed: &'static str) -> &'static str {
        if self == Self::Measured { past } else { supposed }
    }
}

pub struct Schedule<'page> {
    chronicle: &'page Chronicle<'page>,
    account: Account,
    origin: Origin,
}

impl<'page> Schedule<'page> {
    pub fn new(chronicle: &'page Chronicle<'page>, origin: Origin, profiling: Seconds) -> Self {
        Self { chronicle, account: Account::new(chronicle, profiling), origin }
    }

    pub fn started(&self) -> usize {
        self.account.courses.values().flatten().count()
    }

    /// Such as "8 cores in 2 nodes".
    pub fn machine(&self) -> String {
        match (text::cores(self.chronicle.directory.cores()), self.chronicle.directory.nodes.len())
        {
            (cores, ..=1) => cores,
            (cores, nodes) => format!("{cores} in {nodes} nodes"),
        }
    }

    pub fn against(&self) -> String {
        let Account { in_turn, core_time_bound, chain: Some(chain), .. } = self.account else {
            return String::new();
        };
        format!(
            "The jobs' times add up to {in_turn}. At the widths and speeds that they {}, no order \
             could end before {}.",
            self.origin.tense("had", "would have"),
            core_time_bound.max(chain.length)
        )
    }

    pub fn held_back(&self) -> String {
        let Account { uses, chain: Some(chain), courses, .. } = &self.account else {
            return String::new();
        };
        let (were, end) = (self.origin.tense("were", "would be"), self.chronicle.end);
        let (_, work) = uses[Use::Work as usize];
        // Reversed, so that a tie goes to jobs that were kept waiting, and not to the tail.
        let losses = uses.iter().rev().filter(|(kind, _)| *kind != Use::Work);
        let (worst, part) =
            *losses.max_by(|one, other| one.1.total_cmp(&other.1)).unwrap_or(&uses[0]);
        let share = format!("{} of the cores' time", percent(part));
        let cause = match worst {
            _ if end == Seconds::ZERO => return String::new(),
            _ if work >= NEARLY_ALL => {
                format!("the number of cores, which {were} held for {} of the time", percent(work))
            }
            Use::Work | Use::Failed => format!("work lost to failures, with {share}"),
            Use::Down => format!("cores that {were} down, with {share}"),
            Use::Profiling => format!("profiling, with {share}"),
            _ if chain.length / end >= NEARLY_ALL && chain.arrival / end < 0.5 => {
                format!("{}, with {} of the {end}", self.chain(chain), chain.length)
            }
            _ if chain.length / end >= NEARLY_ALL => format!(
                "the arrivals. With “{}” arriving at {}, it could not end much sooner",
                self.chronicle.name(chain.last),
                chain.arrival
            ),
            Use::Unfilled => format!(
                "jobs that {were} ready but not started, with {share} idle meanwhile. The order, \
                 the placement, width, memory{} or a limit can keep a job from free cores",
                self.origin.tense(", other work on the machine", "")
            ),
            Use::Blocked => {
                format!(
                    "jobs that had yet to arrive or waited for others, with {share} idle meanwhile"
                )
            }
            Use::Tail => {
                let jobs = courses
                    .iter()
                    .filter(|&(job, _)| !self.chronicle.directory.jobs[job].is_service);
                let last = jobs.max_by_key(|(_, course)| course.map(|course| course.end));
                let last = self.chronicle.name(last.map_or(chain.last, |(job, _)| job));
                format!(
                    "the last jobs, ending with “{last}”. With none left to start, {share} {} idle",
                    self.origin.tense("was", "would be")
                )
            }
        };
        format!("What {} it back: {cause}.", self.origin.tense("held", "would hold"))
    }

    fn chain(&self, chain: &Chain) -> String {
        match (chain.jobs, self.chronicle.name(chain.last)) {
            (1, name) => format!("the job “{name}”"),
            (jobs, name) => format!("a chain of {jobs} jobs that ends in “{name}”"),
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let stretch = self.account.stretch.filter(|(stretch, _)| (stretch - 1.0).abs() >= 0.05);
        let mut notes = Vec::from_iter(stretch.map(|(stretch, compared)| {
            let took = self.origin.tense("took", "would take");
            let part = match self.started() {
                all if all == compared => String::new(),
                all => format!(" ({compared} of {all} could be compared)"),
            };
            format!("Jobs {took} {stretch:.2} times as long as was predicted for them alone{part}.")
        }));
        if self.chronicle.has_turns {
            notes.push(
                "Jobs take turns on cores, so their times and the bounds include the waits for a \
                 turn."
                    .to_owned(),
            );
        }
        let counts = timeline::incidents(self.chronicle);
        let counts =
            Vec::from_iter(counts.iter().map(|(kind, &count)| words::count(count, kind.noun())));
        if !counts.is_empty() {
            notes.push(format!("On the way: {}.", counts.join(", ")));
        }
        notes
    }

    pub fn bounds(&self) -> Markup {
        let Account { in_turn, core_time_bound, chain: Some(chain), uses, .. } = &self.account
        else {
            return html! {};
        };
        let time = |label: &str, time: Seconds| Bar::new(label, time.0, time.to_string());
        let longest = match chain {
            Chain { arrival, .. } if *arrival > Seconds::ZERO => "Bound: arrival, then running",
            Chain { jobs: 1, .. } => "Bound: the longest job",
            _ => "Bound: the longest chain",
        };
        // On a large machine, this bar would flatten the others.
        let in_turn = match *in_turn / self.chronicle.end {
            3.0.. => Bar::new(IN_TURN, self.chronicle.end.0 * 3.0, format!("{in_turn}, off scale")),
            _ => time(IN_TURN, *in_turn),
        };
        let times = [
            time(&self.origin.title("time"), self.chronicle.end).stressed(),
            time("Bound: core time over all cores", *core_time_bound),
            time(longest, chain.length),
            in_turn,
        ];
        let parts = uses.iter().filter(|(_, part)| *part >= 0.0005).map(|&(kind, part)| {
            let bar = Bar::new(use_in_words(kind), part, percent(part));
            if kind == Use::Work { bar.stressed() } else { bar }
        });
        html! {
            (section(
                "Against what",
                "The last three are computed from the jobs' times in this schedule. Alone, or at \
                 other widths, jobs may be faster.",
                bars::chart("The time and its bounds", &times),
            ))
            (section(
                "Where the cores' time goes",
                "A core counts as held while it is given to a job, whether or not the job keeps \
                 it busy.",
                bars::chart("Parts of the cores' time", &Vec::from_iter(parts)),
            ))
        }
    }

    pub fn timeline(&self, remark: &str) -> Markup {
        if self.chronicle.spans.is_empty() {
            return html! {};
        }
        let (chart, caption) = timeline::chart(self.chronicle);
        section(&self.origin.title("timeline"), &format!("{remark} {caption}"), chart)
    }

    /// The reasons again, for readers who cannot hover.
    pub fn jobs(&self) -> Markup {
        let chronicle = self.chronicle;
        let mut courses = Vec::from_iter(self.account.courses.values().flatten());
        let is_all = courses.len() <= MOST_JOBS_LISTED;
        courses.sort_by_key(|course| {
            (!chronicle.spans[course.verdict_span].has_failed(), Reverse(course.running))
        });
        courses.truncate(MOST_JOBS_LISTED);
        courses.sort_by_key(|course| course.first_span);
        let rows = courses.iter().map(|course| {
            let (first, last) =
                (&chronicle.spans[course.first_span], &chronicle.spans[course.verdict_span]);
            [
                chronicle.name(first.attempt.job),
                first.allocation.width.to_string(),
                course.start.to_string(),
                course.running.to_string(),
                chronicle.outcome(last),
                chronicle.reason(first.cause),
            ]
        });
        let caption = format!(
            "{MOST_JOBS_LISTED} of {}: those that failed, and the longest.",
            self.started()
        );
        let mishaps = chronicle.marks.iter().filter(|mark| mark.kind >= Incident::Failure);
        let count = mishaps.clone().count();
        html! {
            @if !courses.is_empty() {
                (section(
                    &self.origin.title("jobs"),
                    if is_all { "" } else { &caption },
                    table(["Job", "Cores", "Start", "Time", "Outcome", "Why it starts so"], rows),
                ))
            }
            @if count > 0 {
                (section(&self.origin.title("failures"), "", html! {
                    ul {
                        @for mark in mishaps.take(MOST_JOBS_LISTED) {
                            li { (chronicle.describe(mark)) }
                        }
                        @if count > MOST_JOBS_LISTED {
                            li { "and " (count - MOST_JOBS_LISTED) " more" }
                        }
                    }
                }))
            }
        }
    }
}

fn use_in_words(kind: Use) -> &'static str {
    match kind {
        Use::Work => "Held by jobs",
        Use::Failed => "Held for work that failures undo",
        Use::Down => "Down",
        Use::Profiling => "Profiling",
        Use::Unfilled => "Idle, while jobs are ready",
        Use::Blocked => "Idle, while no job is ready yet",
        Use::Tail => "Idle, with no job left to start",
    }
}
