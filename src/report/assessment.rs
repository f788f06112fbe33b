//! Whether corun helped: how busy a run kept the cores, how it compares, and what would help most.

use serde::Serialize;

use super::words;
use crate::model::{Cores, IdleCause, Seconds, Status};
use crate::store::runs::{Ledger, LightJobs, Longest, Outline, RunState, Totals};

/// A shorter run has too little to gain for any of this to be worth reading.
const SHORTEST_RUN: Seconds = Seconds(3.0);
/// Runs of the same batch differ by this much for no reason.
const NOISE: f64 = 0.05;
/// A smaller part of the cores' time is not worth the user's trouble.
const NOTABLE: f64 = 0.15;
/// With fewer jobs than this, their starts cannot add up to much.
const MANY_JOBS: usize = 100;

#[derive(Serialize)]
pub struct Assessment {
    cores: Cores,
    /// The jobs' CPU time, as a part of all the cores' time.
    busy: f64,
    makespan_of_last_run: Option<Seconds>,
    plain_estimate: Option<Seconds>,
    advice: Option<String>,
    #[serde(skip)]
    observations: Vec<String>,
}

/// What the advice is drawn from.
struct Facts<'run> {
    totals: &'run Totals,
    outline: &'run Outline,
    busy: f64,
    is_piped: bool,
}

impl Assessment {
    /// `None` for a run that was short, has not reached its end, or was not measured.
    pub fn of(ledger: &Ledger) -> Option<Self> {
        let (makespan, cores) = (ledger.makespan, ledger.roster.cores());
        if makespan < SHORTEST_RUN || ledger.state != RunState::Ended || cores == Cores::ZERO {
            return None;
        }
        let (totals, outline) = (&ledger.totals(), ledger.outline.as_ref()?);
        if totals.counts.contains_key(&Status::Cancelled)
            || totals.unmeasured >= totals.measured * NOISE
        {
            return None;
        }
        let busy = (totals.cpu_time / makespan / cores.as_f64()).clamp(0.0, 1.0);
        let facts = Facts { totals, outline, busy, is_piped: ledger.roster.header.is_piped };
        let last = outline.previous(&ledger.roster.path);
        let plain = if facts.allows_plain_estimate() { ledger.plain_estimate() } else { None };
        let observations = (last.iter().map(|last| facts.beside_last_run(last)))
            .chain(plain.map(|plain| facts.beside_plain_run(plain)))
            .chain(facts.on_starved_jobs());
        Some(Self {
            cores,
            busy,
            observations: observations.collect(),
            makespan_of_last_run: last.map(|last| last.makespan),
            plain_estimate: plain,
            advice: facts.advice(),
        })
    }

    /// Each is a sentence without its capital and full stop.
    pub fn findings(&self) -> Vec<String> {
        let (cores, busy) = (words::cores(self.cores), whole_percent(self.busy));
        let mut findings = vec![format!("the jobs kept {cores} {busy} busy")];
        findings.extend(self.observations.iter().cloned());
        findings
    }

    /// The one thing that would help most, unless nothing stands out.
    pub fn advice(&self) -> Option<&str> {
        self.advice.as_deref()
    }

    /// Indented lines to follow the run's tally, each after a line break.
    pub fn text(&self) -> String {
        let advice = self.advice().map(|advice| format!("help: {advice}"));
        let lines = self.findings().into_iter().chain(advice);
        lines.map(|line| format!("\n{}", words::wrap(&line, ("  ", "    ")))).collect()
    }
}

impl Facts<'_> {
    /// The part of all the cores' time that was lost to `cause`.
    fn idle(&self, cause: IdleCause) -> f64 {
        let Outline { idle, makespan, cores, .. } = self.outline;
        idle.get(&cause).map_or(0.0, |&time| (time / *makespan / cores.as_f64()).min(1.0))
    }

    fn beside_last_run(&self, last: &Outline) -> String {
        let comparison = match self.outline.makespan / last.makespan {
            ratio if ratio > 1.0 + NOISE => format!("so this one took {ratio:.2} times as long"),
            ratio if ratio < 1.0 - NOISE => {
                format!("so this one was {:.2} times as fast", 1.0 / ratio)
            }
            _ => "which is about the same".to_owned(),
        };
        let on = match last.cores == self.outline.cores {
            true => String::new(),
            false => format!(" on {}", words::cores(last.cores)),
        };
        format!("the last run of this batch took {}{on}, {comparison}", last.makespan)
    }

    fn beside_plain_run(&self, plain: Seconds) -> String {
        let proviso = match () {
            _ if self.idle(IdleCause::Memory) >= NOTABLE => ", if the jobs fit in memory",
            _ if self.idle(IdleCause::OtherWork) >= NOTABLE => ", without regard to other work",
            _ => "",
        };
        format!("plain -j {} would take an estimated {plain}{proviso}", self.outline.cores)
    }

    fn were_jobs_starved(&self) -> bool {
        self.totals.starved / self.totals.measured >= NOTABLE
    }

    /// The user expects the next run to be better, and should know why it may not be.
    fn on_starved_jobs(&self) -> Option<String> {
        self.were_jobs_starved().then(|| {
            let jobs = words::count(self.totals.starved_jobs, "job");
            format!("no time was learned for {jobs} whose CPUs other processes were using too")
        })
    }

    /// What keeps jobs off the cores comes before what the jobs do on them, except for brief jobs,
    /// which can lose a factor of a hundred on cores that look busy.
    fn advice(&self) -> Option<String> {
        use IdleCause::*;
        let worst_of = |causes: &[IdleCause]| {
            let parts = causes.iter().map(|&cause| (cause, self.idle(cause)));
            let (cause, part) = parts.max_by(|one, other| one.1.total_cmp(&other.1))?;
            (part >= NOTABLE).then(|| self.on_idling(cause, part))
        };
        (self.on_brief_jobs())
            .or_else(|| worst_of(&[Paused, Delay, Slots, Memory, Equipment, OtherWork, Input]))
            .or_else(|| self.on_threads())
            .or_else(|| worst_of(&[Fit, Prerequisites, Tail]))
            .or_else(|| self.on_waiting())
    }

    /// Light jobs of which none ends at once are waiting for something, such as the network.
    fn are_jobs_too_brief(&self) -> bool {
        let LightJobs { count, brief, running, .. } = self.totals.light;
        count >= MANY_JOBS
            && brief >= count / 10
            && running / self.totals.measured >= 0.5
            && self.idle(IdleCause::Input) < 0.5
    }

    /// The estimate knows nothing of a slow input, for which any runner would have to wait. Nor can it
    /// use the times of brief jobs that shared cores, since those are mostly waits for each other.
    fn allows_plain_estimate(&self) -> bool {
        let were_crowded = self.totals.light.sharing / self.totals.measured >= NOTABLE;
        self.idle(IdleCause::Input) + self.idle(IdleCause::Delay) < NOTABLE
            && !(were_crowded && self.are_jobs_too_brief())
    }

    fn on_brief_jobs(&self) -> Option<String> {
        let LightJobs { count, cpu_time, .. } = self.totals.light;
        self.are_jobs_too_brief().then(|| {
            let each = cpu_time.0 * 1000.0 / count as f64;
            let remedy = match self.is_piped {
                true => "give each more of the input, with a larger --block or -N",
                false => "if the command takes many arguments at once, use -X",
            };
            format!(
                "{count} jobs used about {each:.1} ms of CPU each, so starting them was most of \
                 the work; {remedy}"
            )
        })
    }

    fn on_threads(&self) -> Option<String> {
        let (app, &cpu_time) = self.totals.threaded.iter().max_by_key(|&(_, time)| time)?;
        (cpu_time / self.totals.cpu_time >= NOTABLE).then(|| {
            format!(
                "{} runs several threads or processes, but its command has no {{cores}}; write \
                 that for their number, so that corun can choose it",
                words::label(app)
            )
        })
    }

    fn on_idling(&self, cause: IdleCause, part: f64) -> String {
        let share = format!("{} of the cores' time", whole_percent(part));
        let (circumstance, remedy) = match cause {
            IdleCause::OtherWork => {
                return format!(
                    "other work on the machine took {share}; the batch ends sooner when that is quiet"
                );
            }
            IdleCause::Planned => ("jobs were kept for later", String::new()),
            IdleCause::Delay => ("jobs waited for --delay", String::new()),
            IdleCause::Paused => ("the run was paused", String::new()),
            IdleCause::Slots => {
                ("no more jobs were allowed at once", "raise -j, or leave it out".into())
            }
            IdleCause::Memory => (
                "jobs waited for memory",
                "free some, check `memory` and --max-memory against the peaks in `corun status`, \
                 or give each job more threads with {cores}"
                    .into(),
            ),
            IdleCause::Equipment => (
                "jobs waited for GPUs or resources",
                "if jobs can share those, ask for less, as with --gpus 0.5".into(),
            ),
            IdleCause::Fit => (
                "the next job did not fit",
                "a range of `cores` lets a job start on those that are free".into(),
            ),
            IdleCause::Input => ("the next jobs had not come", "supply them sooner".into()),
            IdleCause::Prerequisites => {
                ("jobs waited for others by `after`", self.on_longest_job())
            }
            IdleCause::Tail => ("no job was left to start", self.on_longest_job()),
        };
        let separator = if remedy.is_empty() { "" } else { "; " };
        format!("{share} was idle while {circumstance}{separator}{remedy}")
    }

    fn on_longest_job(&self) -> String {
        let Some(Longest { name, running, cpu_time, scalable }) = &self.totals.longest else {
            return String::new();
        };
        let remedy = match scalable {
            _ if *cpu_time / *running < 0.5 => "and mostly waited, so more cores would not help",
            true => "so split it, or raise the least of its `cores`",
            false => "so split it, or give it threads with {cores}",
        };
        format!("the longest job, {}, took {running}, {remedy}", words::label(name))
    }

    fn on_waiting(&self) -> Option<String> {
        let held = 1.0 - self.outline.idle.keys().map(|&cause| self.idle(cause)).sum::<f64>();
        (held - self.busy >= 2.0 * NOTABLE && !self.were_jobs_starved()).then(|| {
            format!(
                "jobs held cores without using them for {} of the cores' time; they may wait for a \
                 disk, the network or a GPU, or have more cores than threads",
                whole_percent(held - self.busy)
            )
        })
    }
}

fn whole_percent(part: f64) -> String {
    format!("{:.0}%", part * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a run of 10 s on 10 cores, so that an idle second is one percent.
    fn advice(totals: &Totals, busy: f64, idle: &[(IdleCause, f64)]) -> String {
        let idle = idle.iter().map(|&(cause, time)| (cause, Seconds(time))).collect();
        let outline = &Outline { batch: None, makespan: Seconds(10.0), cores: Cores(10), idle };
        Facts { totals, outline, busy, is_piped: false }.advice().unwrap_or_default()
    }

    fn totals() -> Totals {
        Totals { cpu_time: Seconds(90.0), measured: Seconds(90.0), ..Totals::default() }
    }

    #[test]
    fn a_run_that_went_well_gets_no_advice() {
        assert_eq!(advice(&totals(), 0.9, &[(IdleCause::Tail, 8.0)]), "");
    }

    #[test]
    fn the_largest_obstacle_is_named() {
        let idle = [(IdleCause::Memory, 40.0), (IdleCause::OtherWork, 20.0)];
        let said = advice(&totals(), 0.4, &idle);
        assert!(said.starts_with("40% of the cores' time was idle while jobs waited for memory"));
        assert!(
            advice(&totals(), 0.8, &idle[1..]).starts_with("other work on the machine took 20%")
        );
        assert!(advice(&totals(), 0.3, &[]).contains("without using them for 70%"));
    }

    #[test]
    fn jobs_that_waited_for_their_cpus_are_not_said_to_wait_for_a_disk() {
        let starved = Totals { starved_jobs: 3, starved: Seconds(60.0), ..totals() };
        assert_eq!(advice(&starved, 0.3, &[]), "");
    }

    #[test]
    fn brief_jobs_are_named_on_busy_cores_but_not_if_they_wait_or_come_slowly() {
        let (count, running, cpu_time) = (45_000, Seconds(90.0), Seconds(90.0));
        let light = LightJobs { count, brief: count, running, cpu_time, ..LightJobs::default() };
        let brief = Totals { light, ..totals() };
        assert!(advice(&brief, 0.95, &[]).contains("about 2.0 ms of CPU each"));
        assert!(advice(&brief, 0.1, &[(IdleCause::Input, 90.0)]).contains("had not come"));
        let waiting = Totals { light: LightJobs { brief: 0, ..light }, ..totals() };
        assert_eq!(advice(&waiting, 0.95, &[]), "");
    }

    #[test]
    fn threads_are_named_only_for_an_app_that_matters() {
        let with = |time| Totals { threaded: [("bwa".into(), Seconds(time))].into(), ..totals() };
        assert!(advice(&with(60.0), 0.9, &[]).starts_with("bwa runs several threads"));
        assert_eq!(advice(&with(2.0), 0.9, &[]), "");
    }
}
