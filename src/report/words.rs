//! Reasons, statuses and names, in words.

use crate::formats::batch::Change;
use crate::model::{
    Blocked, CacheReason, Cores, Exit, JobId, Notice, OrderReason, PlaceReason, Reason, Status,
    WidthReason,
};

/// The columns that tables and wrapped text keep within.
pub const LINE: usize = 80;

/// A name on one line, with nothing in it that a terminal would obey.
pub fn printable(name: &str) -> String {
    let escape = |letter: char| {
        if letter.is_control() { letter.escape_default().to_string() } else { letter.to_string() }
    };
    name.chars().map(escape).collect()
}

/// As [`printable`], for text that has lines of its own.
pub fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(printable)).join("\n")
}

/// As [`printable`], and short.
pub fn label(name: &str) -> String {
    shorten(&printable(name), 60)
}

/// The middle of a long text goes, since jobs of one command tend to differ at their ends.
pub fn shorten(text: &str, most: usize) -> String {
    if width_of(text) <= most {
        return text.to_owned();
    }
    let head = console::truncate_str(text, most / 2, "…");
    let room = most - width_of(&head);
    let starts = text.char_indices().rev().take(room).map(|(start, _)| start);
    let start = starts.take_while(|&start| width_of(&text[start..]) <= room).last();
    format!("{head}{}", &text[start.unwrap_or(text.len())..])
}

/// The columns that `text` takes on a terminal.
pub fn width_of(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { console::measure_text_width(text) }
}

/// Breaks `text` between words so that it fits a line, with one indent for the first and one for the rest.
pub fn wrap(text: &str, (first, rest): (&str, &str)) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if width_of(line) + 1 + width_of(word) <= LINE => {
                *line += &format!(" {word}")
            }
            Some(_) => lines.push(format!("{rest}{word}")),
            None => lines.push(format!("{first}{word}")),
        }
    }
    lines.join("\n")
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn cores(cores: Cores) -> String {
    count(cores.0 as usize, "core")
}

/// To one decimal place.
pub fn percent(part: f64) -> String {
    // Adding zero turns a negative zero into the usual one.
    format!("{:.1}%", (part * 1000.0).round() / 10.0 + 0.0)
}

pub fn status(status: Status) -> &'static str {
    match status {
        Status::Succeeded => "succeeded",
        Status::Failed => "failed",
        Status::TimedOut => "timed out",
        Status::Skipped => "skipped",
        Status::Cancelled => "cancelled",
        Status::Running => "running",
        Status::Waiting => "waiting",
    }
}

/// A status, with the cause of a failure.
pub fn verdict(verdict: Status, exit: Option<Exit>) -> String {
    match (verdict, exit) {
        (Status::Failed, Some(Exit::SUCCESS)) => {
            "exited, but does not say that it is `finished`".to_owned()
        }
        (Status::Failed, Some(Exit::LogCut)) => {
            "exited, but its log could not hold all its output".to_owned()
        }
        (Status::Failed, Some(Exit::LogLost)) => "exited, but its log was deleted".to_owned(),
        (Status::Failed, Some(Exit::Code(code))) => format!("failed with status {code}"),
        (Status::Failed, Some(Exit::Signal(signal))) => {
            match signal_hook::low_level::signal_name(signal) {
                Some(name) => format!("killed by {name}"),
                None => format!("killed by signal {signal}"),
            }
        }
        (Status::Failed, Some(Exit::OutOfMemory { peak, .. })) => {
            format!("killed by the OOM killer, out of memory at {peak}")
        }
        _ => status(verdict).to_owned(),
    }
}

/// What stands in a job's way, as the end of a sentence.
pub fn blocked(why: Option<Blocked>) -> &'static str {
    match why {
        Some(Blocked::Slots) => "the limit on jobs at once is reached",
        Some(Blocked::Cores) => "too few cores are free",
        Some(Blocked::Memory) => "too little memory is free",
        Some(Blocked::Gpus) => "too few GPUs are free",
        Some(Blocked::Resource(_)) => "too little is free of a resource that it needs",
        Some(Blocked::Ways) => "too little of the cache is free",
        Some(Blocked::Clash(_)) => "the measurements say that it cannot run beside its neighbours",
        Some(Blocked::CannotRun) => "the measurements say that it cannot run on the free cores",
        Some(Blocked::NodeTooSmall) => "no node is large enough",
        None => "the method in use finds no place for it",
    }
}

/// For a job that was given up because it has no place.
pub fn refusal(name: &str, why: Option<Blocked>) -> String {
    format!(
        "{} is skipped, as {}, and waiting cannot change that\n  \
         help: lower what it or the services ask for, or add a node",
        label(name),
        blocked(why)
    )
}

pub fn change(change: &Change) -> String {
    match change {
        Change::Input(pattern) => {
            format!("its input {} has changed", printable(&pattern.to_string()))
        }
        Change::Output(pattern) => {
            format!("its output {} is missing", printable(&pattern.to_string()))
        }
    }
}

pub fn reason<'name>(reason: Reason, name_of: impl Fn(JobId) -> &'name str) -> String {
    let order = match reason.order {
        OrderReason::Listed => "in listed order".to_owned(),
        OrderReason::Arrived => "in order of arrival".to_owned(),
        OrderReason::LargestFirst => "largest first".to_owned(),
        OrderReason::LongestFirst => "longest first".to_owned(),
        OrderReason::ShortestFirst => "shortest first, unless one has waited long".to_owned(),
        OrderReason::Priority => "by its priority".to_owned(),
        OrderReason::CriticalPath => "other jobs wait for it".to_owned(),
        OrderReason::Backfill(ahead) => {
            format!("fits while {} waits for cores", label(name_of(ahead)))
        }
        OrderReason::FitsBest => "in the order that fits best".to_owned(),
        OrderReason::Suits(passed) => {
            format!("suits its neighbours better than {} does", label(name_of(passed)))
        }
        OrderReason::Explores => "among other apps, to learn whether that is faster".to_owned(),
        OrderReason::GetsOn => "in the order in which jobs slow each other least".to_owned(),
        OrderReason::KeptApart => "after jobs that it does not get on with".to_owned(),
        OrderReason::Together => "starts together with others".to_owned(),
        OrderReason::Matched => "starts as it was matched".to_owned(),
        OrderReason::TakesTurns => "takes turns on its cores with any that share them".to_owned(),
        OrderReason::Continues => "goes on from its checkpoint".to_owned(),
        OrderReason::Unplaced => "by itself, as the method in use found no place for it".to_owned(),
        OrderReason::Recovers => "goes on from its last checkpoint, after a crash".to_owned(),
        OrderReason::Retry => "tried again".to_owned(),
    };
    let width = match reason.width {
        WidthReason::Fixed => "its width is fixed".to_owned(),
        WidthReason::Unknown => "narrow, as it was never timed on more cores".to_owned(),
        WidthReason::Efficient => "narrow, as more cores would not end the batch sooner".to_owned(),
        WidthReason::Load => "as wide as the load allows".to_owned(),
        WidthReason::Widest => "as wide as it may be".to_owned(),
        WidthReason::InTime => "wide, or it might reach its timeout".to_owned(),
        WidthReason::Spare => "wide, as no other job can use those cores".to_owned(),
        WidthReason::Urgent(narrow) => {
            format!("wide, or it would take about {narrow} and hold up the batch")
        }
        WidthReason::AllThatIsFree => {
            "on the cores that are free, as waiting for more would not pay".to_owned()
        }
        WidthReason::Room => "with cores for the extra threads that it runs".to_owned(),
        WidthReason::Sleeps => "sharing its cores, as it mostly sleeps".to_owned(),
        WidthReason::Hedged => "wide, in case it turns out long and holds up the batch".to_owned(),
        WidthReason::Stretched => {
            "with more threads than cores, to use those that come free".to_owned()
        }
        WidthReason::Unstretched => "narrow, as more threads might not fit in memory".to_owned(),
        WidthReason::Explores => "at a new width, to learn how it scales".to_owned(),
        WidthReason::Kept => "as wide as before".to_owned(),
        WidthReason::Rebalanced => "with cores moved to the jobs that would end last".to_owned(),
        WidthReason::Divided => "on its part of the cores".to_owned(),
    };
    let cache = reason.cache.map(|why| format!("; {}", cache(why))).unwrap_or_default();
    let place = match reason.place {
        None => String::new(),
        Some(PlaceReason::Best) => "; where it and its neighbours do best".to_owned(),
        Some(PlaceReason::Named) => "; placed by the named method".to_owned(),
        Some(PlaceReason::Estimated(time)) => {
            format!("; placed by the named method, which expects {time}")
        }
    };
    format!("{order}; {width}{place}{cache}")
}

pub fn cache(reason: CacheReason) -> &'static str {
    match reason {
        CacheReason::Own => "with cache to itself",
        CacheReason::Pooled => "sharing ways with jobs that gain little from the cache",
        CacheReason::LeftAlone => {
            "the cache is left shared, as measured pairs show that a partition would not help"
        }
    }
}

pub fn notice(notice: &Notice) -> String {
    match notice {
        Notice::Escaped(cpus) => format!(
            "moved itself to CPUs {cpus}, and was moved back; turn off its own pinning, or use --no-pin"
        ),
        Notice::Stopped => "has a process that is stopped, and not by corun".to_owned(),
        Notice::ThreadedRanks { ranks, threads } => format!(
            "started {ranks} MPI ranks, and each may run {threads} threads; \
             use --parallelism ranks to give them one each"
        ),
        Notice::OutOfMemory(peak) => format!(
            "ran out of memory at {peak}, so its app's jobs get more memory; --memory gives it from the start"
        ),
        Notice::LostNodes(times) => format!(
            "has lost its node {times} times and may be the cause, so it is cancelled; --resume tries it again"
        ),
        Notice::Leftovers => {
            "left processes behind, which were ended; use `wait` to wait for them".to_owned()
        }
    }
}
