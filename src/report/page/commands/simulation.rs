//! The page of a simulation.

use maud::{Markup, html};

use crate::model::Seconds;
use crate::report::page::charts::bars::{self, Bar};
use crate::report::page::layout::{Answer, page, section};
use crate::report::page::schedule::{Origin, Schedule};
use crate::report::page::{Chronicle, Findings, text};
use crate::report::simulation::SimulationReport;
use crate::report::words::count;
use crate::sim::summary::{Figures, Spread};

const MOST_POLICIES: usize = 64;

type Policy = (String, Figures<Spread>);

struct Measure {
    name: &'static str,
    of: fn(&Figures<Spread>) -> Spread,
    show: fn(f64) -> String,
    /// 1 if less is better, and -1 if more is.
    sign: f64,
}

const MEASURES: [Measure; 5] = [
    Measure { name: "makespan", of: |all| all.makespan, show: time, sign: 1.0 },
    Measure { name: "mean wait", of: |all| all.mean_wait, show: time, sign: 1.0 },
    Measure { name: "mean flow", of: |all| all.mean_flow, show: time, sign: 1.0 },
    Measure {
        name: "mean bounded slowdown",
        of: |all| all.mean_bounded_slowdown,
        show: |value| format!("{value:.2}"),
        sign: 1.0,
    },
    Measure { name: "utilization", of: |all| all.utilization, show: text::percent, sign: -1.0 },
];

/// `chronicle` is of the first policy and seed.
pub fn simulation(
    source: &str,
    report: &SimulationReport,
    chronicle: &Chronicle<'_>,
    findings: &Findings,
) -> String {
    let (policies, seeds) = (report.spreads(), report.seeds());
    // Seeds differ in how long they profile. The first seed's is over when its first job starts.
    let longest = Seconds(policies.first().map_or(0.0, |(_, figures)| figures.profiling.most));
    let profiling = chronicle.spans.first().map_or(longest, |span| span.start.min(longest));
    let schedule = Schedule::new(chronicle, Origin::Simulated, profiling);
    let first = policies.first().map_or("", |(name, _)| name);
    let (remark, under) = match (policies.len(), seeds) {
        (1, 1) => (String::new(), String::new()),
        (_, 1) => (format!("Under {first}."), format!(" under {first}")),
        _ => (
            format!("Under {first}, with the first seed."),
            format!(" under {first}, with the first seed"),
        ),
    };
    let mut notes =
        Vec::from_iter(MEASURES[..2].iter().filter_map(|measure| measure.verdict(&policies)));
    for (name, figures) in policies.iter().filter(|(_, figures)| figures.failed.mean > 0.0).take(8)
    {
        notes.push(format!(
            "Under {name}, jobs failed or were skipped: {:.0}.",
            figures.failed.mean.ceil()
        ));
    }
    notes.extend(schedule.notes());
    notes.extend(report.notes.iter().map(|note| text::clip(&note.text(), 400)));
    if report.apps_drawn {
        notes.push(
            "The log does not say which jobs slow each other, so their apps were drawn.".to_owned(),
        );
    }
    let answer = Answer {
        subject: super::subject("simulate", source),
        headline: format!(
            "Simulated: {} in {} on {}{under}",
            count(schedule.started(), "job"),
            chronicle.end,
            schedule.machine()
        ),
        against: schedule.against(),
        held_back: schedule.held_back(),
        notes,
    };
    let body = html! {
        @if policies.len() > 1 || seeds > 1 { (comparison(&policies, seeds)) }
        (schedule.timeline(&remark))
        (schedule.bounds())
        (findings.sections("From the measurements that the simulated jobs follow."))
        (schedule.jobs())
    };
    page(&answer, body)
}

fn comparison(policies: &[Policy], seeds: usize) -> Markup {
    let mut caption = match seeds {
        1 => "One seed gives no intervals; --seeds does.".to_owned(),
        _ => format!("Means over {seeds} seeds, with 95% confidence intervals where seeds differ."),
    };
    caption += " The best mean is in bold.";
    if policies.len() > MOST_POLICIES {
        caption += &format!(" Each chart has its best {MOST_POLICIES} of {}.", policies.len());
    }
    let charts = html! {
        @for measure in &MEASURES {
            h3 { "Simulated " (measure.name) }
            (bars::chart(measure.name, &measure.bars(policies)))
        }
    };
    section("Policies compared", &caption, charts)
}

impl Measure {
    /// Each policy's place in the list, its name and its figure, the best first.
    fn ranked<'all>(&self, policies: &'all [Policy]) -> Vec<(usize, &'all str, Spread)> {
        let each = policies.iter().enumerate();
        let mut ranked =
            Vec::from_iter(each.map(|(place, (name, all))| (place, name.as_str(), (self.of)(all))));
        ranked
            .sort_by(|one, other| (one.2.mean * self.sign).total_cmp(&(other.2.mean * self.sign)));
        ranked
    }

    fn figure(&self, spread: Spread) -> String {
        let margin = margin(spread).map(|margin| format!(" ± {}", (self.show)(margin)));
        (self.show)(spread.mean) + &margin.unwrap_or_default()
    }

    fn bars(&self, policies: &[Policy]) -> Vec<Bar> {
        let mut ranked = self.ranked(policies);
        let best = ranked.first().map(|(.., spread)| spread.mean);
        ranked.truncate(MOST_POLICIES);
        ranked.sort_by_key(|&(place, ..)| place);
        let bar = |(_, name, spread): (usize, &str, Spread)| {
            let mut bar = Bar::new(name, spread.mean, self.figure(spread));
            (bar.margin, bar.is_stressed) = (margin(spread), Some(spread.mean) == best);
            bar
        };
        ranked.into_iter().map(bar).collect()
    }

    fn verdict(&self, policies: &[Policy]) -> Option<String> {
        let [(_, winner, best), (_, second, next), ..] = self.ranked(policies)[..] else {
            return None;
        };
        let (name, figure) = (self.name, self.figure(best));
        let margins = margin(best).unwrap_or_default() + margin(next).unwrap_or_default();
        if best.mean == next.mean {
            return Some(format!(
                "Least simulated {name}: “{winner}” and “{second}” tie at {figure}."
            ));
        }
        let doubt = if next.mean - best.mean < margins { " Their intervals overlap." } else { "" };
        Some(format!(
            "Least simulated {name}: “{winner}” with {figure}, then “{second}” with {}.{doubt}",
            self.figure(next)
        ))
    }
}

fn margin(spread: Spread) -> Option<f64> {
    spread.margin.filter(|_| spread.most > spread.least)
}

fn time(seconds: f64) -> String {
    Seconds(seconds).to_string()
}
