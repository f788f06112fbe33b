//! The timeline with a bar for each job.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::axis::Axis;
use super::timeline::{Body, RIGHT, TOP, hatch, hatch_key, symbol};
use super::{Area, label, legend};
use crate::model::{Action, CacheShare, Cores, NodeId};
use crate::report::page::chronicle::{Chronicle, Outage, Span};
use crate::report::page::lanes::{Lanes, Track};
use crate::report::page::text;

const MOST_SPANS: usize = 2000;
const MOST_BARS: usize = 8000;
const MOST_MARKS: usize = 400;
const MOST_CORES: Cores = Cores(4096);
const MOST_NODES: usize = 48;
/// Of the typical bar, in pixels.
const LEAST_SIDE: f64 = 2.0;
const TALLEST_LANE: f64 = 34.0;
const ALL_LANES: f64 = 640.0;
const LINE: f64 = 13.0;
const NODE_GAP: f64 = 5.0;
/// The last colour is for all other apps.
const COLOURS: usize = 8;

/// Where the lanes are.
struct Grid {
    time: Axis,
    lane: f64,
    tops: BTreeMap<Track, f64>,
    nodes: BTreeMap<NodeId, Area>,
}

/// `None` if the bars would be too many or too small.
pub fn body<'page>(chronicle: &'page Chronicle<'page>) -> Option<Body<'page>> {
    let directory = &chronicle.directory;
    let widest = chronicle.spans.iter().map(Span::cores).fold(directory.cores().as_f64(), f64::max);
    if chronicle.spans.len() > MOST_SPANS
        || widest > MOST_CORES.as_f64()
        || directory.nodes.len() > MOST_NODES
    {
        return None;
    }
    let lanes = Lanes::new(chronicle);
    let grid = Grid::new(chronicle, &lanes);
    let bars =
        chronicle.spans.iter().zip(&lanes.of_spans).map(|(span, tracks)| grid.bars(span, tracks));
    let bars = Vec::from_iter(bars);
    if bars.iter().flatten().count() > MOST_BARS || !is_legible(&bars) {
        return None;
    }

    let apps = largest_apps(chronicle);
    let colour = |span: &Span<'_>| {
        let app = directory.jobs[span.attempt.job].app;
        apps.iter().take(COLOURS - 1).position(|&known| known == app).unwrap_or(COLOURS - 1)
    };
    let has_space_for_name = |area: &&Area| area.height >= LINE && area.width >= 46.0;
    let has_space = chronicle.marks.len() <= MOST_MARKS;
    let is_whole = |outage: &&Outage| outage.lost == directory.nodes[outage.node].cores;
    let downs = Vec::from_iter(chronicle.outages.iter().filter(is_whole).take(MOST_SPANS));
    let markup = html! {
        (grid.backdrop(chronicle))
        @for (span, areas) in chronicle.spans.iter().zip(&bars) {
            g class={ "span app" (colour(span)) } {
                title { (hover(chronicle, span)) }
                @for area in areas { (area.draw("")) }
                @for area in areas.iter().filter(has_space_for_name) {
                    @let name = text::fit(directory.job_name(span.attempt.job), area.width - 6.0);
                    (label("middle", (area.left + area.width / 2.0, area.middle()), &name))
                }
            }
        }
        @for outage in &downs {
            @if let Some(&node) = grid.nodes.get(&outage.node) {
                @let left = grid.time.at(outage.start.0);
                g {
                    title {
                        (text::name(
                            directory.node_name(outage.node)
                        )) " is down from " (outage.start) " to " (outage.end)
                    }
                    (hatch(Area { left, width: grid.time.at(outage.end.0) - left, ..node }))
                }
            }
        }
        @for mark in chronicle.marks.iter().filter(|_| has_space) {
            @let y = match mark.action {
                Action::Outage { node, .. } => grid.nodes.get(node).map(|node| node.top),
                _ => mark.span.and_then(|span| bars[span].first())
                    .map(|bar| bar.top + (bar.height / 8.0).min(5.0)),
            };
            @if let Some(y) = y {
                g {
                    title {
                        (chronicle.describe(mark))
                    } (symbol(mark.kind, (grid.time.at(mark.at.0), y)))
                }
            }
        }
    };
    let key = |(index, &app): (usize, &&str)| {
        let meaning = match app {
            _ if index == COLOURS - 1 && apps.len() > COLOURS => "other apps".to_owned(),
            "" => "unknown app".to_owned(),
            // A log in SWF only numbers them.
            _ if app.parse::<u64>().is_ok() => format!("app {app}"),
            _ => app.to_owned(),
        };
        (legend::swatch(&format!("app{index}"), 1.0), meaning)
    };
    let mut keys =
        Vec::from_iter(apps.iter().take(COLOURS).enumerate().map(key).filter(|_| apps.len() > 1));
    keys.extend((!downs.is_empty()).then(hatch_key));
    Some(Body {
        markup,
        time: grid.time,
        bottom: grid.nodes.values().last().map_or(TOP, |node| node.top + node.height),
        keys,
        unplaced: chronicle.marks.iter().filter(|_| !has_space).collect(),
        caption: "A row is a CPU, or a counted core where jobs are not pinned. Point at a bar or \
         a mark for its reason."
            .to_owned(),
    })
}

impl Grid {
    fn new(chronicle: &Chronicle<'_>, lanes: &Lanes) -> Self {
        let lane = (ALL_LANES / lanes.tracks.len() as f64).min(TALLEST_LANE);
        let left = if chronicle.directory.nodes.len() > 1 { 170.0 } else { 92.0 };
        let (mut tops, mut nodes, mut top) = (BTreeMap::new(), BTreeMap::new(), TOP - NODE_GAP);
        for &track in &lanes.tracks {
            let node = nodes.entry(track.0).or_insert_with(|| {
                top += NODE_GAP;
                Area { left, top, width: RIGHT - left, height: 0.0 }
            });
            tops.insert(track, top);
            node.height += lane;
            top += lane;
        }
        Self { time: Axis::new(chronicle.end.0, left, RIGHT), lane, tops, nodes }
    }

    /// Lanes that touch make one bar.
    fn bars(&self, span: &Span<'_>, tracks: &[Track]) -> Vec<Area> {
        let left = self.time.at(span.start.0);
        let width = (self.time.at(span.end.0) - left).max(1.0);
        let mut bars: Vec<Area> = Vec::new();
        for &top in tracks.iter().filter_map(|track| self.tops.get(track)) {
            match bars.last_mut() {
                Some(bar) if (bar.top + bar.height - top).abs() < 1e-6 => bar.height += self.lane,
                _ => bars.push(Area { left, top, width, height: self.lane }),
            }
        }
        bars
    }

    fn backdrop(&self, chronicle: &Chronicle<'_>) -> Markup {
        let has_several = self.nodes.len() > 1;
        let names_lanes = self.lane >= LINE || !has_several;
        let every = (LINE / self.lane).ceil().max(1.0) as usize;
        let every = if every > 1 { (2 * every).next_power_of_two() } else { 1 };
        html! {
            @for (&node, area) in &self.nodes {
                (area.draw("well"))
                @if has_several && area.height + NODE_GAP >= LINE {
                    @let name = text::fit(
                        chronicle.directory.node_name(node), if names_lanes { 92.0 } else { 156.0 }
                    );
                    @let y = area.top + self.lane.max(LINE).min(area.height) / 2.0;
                    (label("strong", (4.0, y), &name))
                }
            }
            @for ((_, lane), top) in self.tops.iter().step_by(every).filter(|_| names_lanes) {
                (label("soft end", (self.time.from - 8.0, top + self.lane / 2.0), &lane.label()))
            }
        }
    }
}

/// Whether most of the ink is in bars that are large enough to see and to point at.
fn is_legible(bars: &[Vec<Area>]) -> bool {
    let ink = |least: f64| {
        let large = bars.iter().flatten().filter(|bar| bar.width.min(bar.height) >= least);
        large.map(|bar| bar.width * bar.height).sum::<f64>()
    };
    bars.len() <= 20 || ink(LEAST_SIDE) >= ink(0.0) / 2.0
}

fn largest_apps<'page>(chronicle: &Chronicle<'page>) -> Vec<&'page str> {
    let mut sizes: BTreeMap<&str, f64> = BTreeMap::new();
    for span in &chronicle.spans {
        *sizes.entry(chronicle.directory.jobs[span.attempt.job].app).or_default() +=
            span.length().0 * span.cores().max(1.0);
    }
    let mut apps = Vec::from_iter(sizes.keys().copied());
    apps.sort_by(|one, other| sizes[other].total_cmp(&sizes[one]));
    apps
}

fn hover(chronicle: &Chronicle<'_>, span: &Span<'_>) -> String {
    let attempt = match span.attempt.number {
        ..=1 => String::new(),
        number => format!(", attempt {number}"),
    };
    let cores = match span.cores() {
        0.0 => "shared cores".to_owned(),
        1.0 => "1 core".to_owned(),
        cores => format!("{} cores", (cores * 100.0).round() / 100.0),
    };
    let class = span.allocation.cache.and_then(CacheShare::class);
    let ways = class.map(|class| format!(", cache mask {}", class.mask)).unwrap_or_default();
    let outcome = chronicle.outcome(span);
    format!(
        "{}{attempt}\n{} to {} on {cores}{ways}\nWhy: {}\nOutcome: {outcome}",
        chronicle.name(span.attempt.job),
        span.start,
        span.end,
        chronicle.reason(span.cause)
    )
}
