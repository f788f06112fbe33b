//! The timeline of a large schedule: how many cores are held, in all and by node.

use maud::{Markup, html};

use super::axis::Axis;
use super::timeline::{Body, RIGHT, TOP, hatch, hatch_key};
use super::{Area, Pixels, label, legend};
use crate::model::{DenseId, NodeId, Seconds};
use crate::report::page::chronicle::Chronicle;
use crate::report::page::text;

const LEFT: f64 = 168.0;
/// Each is four pixels wide.
const BINS: usize = 192;
const MOST_ROWS: usize = 32;
const TOTAL_HEIGHT: f64 = 150.0;
const ROW: f64 = 14.0;
const SHADES: f64 = 5.0;

/// The mean number of cores in each slice of time.
#[derive(Clone)]
struct Series([f64; BINS]);

impl Series {
    const EMPTY: Self = Self([0.0; BINS]);

    fn add(&mut self, (start, end): (Seconds, Seconds), cores: f64, time: Axis) {
        let [from, to] = [start, end].map(|at| at.0 / time.most * BINS as f64);
        for (bin, sum) in self.0.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize)
        {
            *sum += cores * (to.min(bin as f64 + 1.0) - from.max(bin as f64));
        }
    }
}

/// Nodes that follow each other.
struct Row {
    name: String,
    cores: f64,
    held: Series,
    down: Series,
}

pub fn body<'page>(chronicle: &'page Chronicle<'page>) -> Body<'page> {
    let time = Axis::new(chronicle.end.0, LEFT, RIGHT);
    let nodes = chronicle.directory.nodes.values().as_slice();
    let per_row = nodes.len().div_ceil(MOST_ROWS).max(1);
    let mut rows = Vec::from_iter(nodes.chunks(per_row).map(|group| Row {
        name: match group.len() {
            1 => text::name(group[0].name),
            count => format!("{} +{}", text::name(group[0].name), count - 1),
        },
        cores: group.iter().map(|place| place.cores.as_f64()).sum(),
        held: Series::EMPTY,
        down: Series::EMPTY,
    }));
    let row_of = |node: NodeId| node.index() / per_row;
    let mut total = Series::EMPTY;
    for span in &chronicle.spans {
        total.add((span.start, span.end), span.cores(), time);
        for (node, cores) in span.holdings() {
            if let Some(row) = rows.get_mut(row_of(node)) {
                row.held.add((span.start, span.end), cores, time);
            }
        }
    }
    for outage in &chronicle.outages {
        rows[row_of(outage.node)].down.add((outage.start, outage.end), outage.lost.as_f64(), time);
    }

    let mut caption = "The jobs are too many or too small to draw one by one, so this shows the \
     cores that they hold."
        .to_owned();
    let mut keys = Vec::new();
    if rows.len() > 1 {
        caption += &match per_row {
            1 => " Below, a row is a node.".to_owned(),
            _ => format!(" Below, a row is {per_row} nodes."),
        };
        keys.extend(
            [0.2, 0.6, 1.0]
                .map(|part| (legend::swatch("blue", part), format!("{:.0}% held", part * 100.0))),
        );
        keys.extend(rows.iter().any(|row| (0..BINS).any(|bin| row.is_down(bin))).then(hatch_key));
    } else {
        rows.clear();
    }
    let top_of = |row: usize| TOP + TOTAL_HEIGHT + 10.0 + row as f64 * ROW;
    let markup = html! {
        (draw_total(&total, chronicle.directory.cores().as_f64(), time))
        @for (index, row) in rows.iter().enumerate() { (row.draw(top_of(index), time)) }
    };
    let bottom = if rows.is_empty() { TOP + TOTAL_HEIGHT } else { top_of(rows.len()) };
    Body { markup, time, bottom, keys, unplaced: chronicle.marks.iter().collect(), caption }
}

fn moment(bin: usize, time: Axis) -> Seconds {
    Seconds(time.most * bin as f64 / BINS as f64)
}

fn columns(from: usize, to: usize, time: Axis, (top, height): (f64, f64)) -> Area {
    let left = time.at(moment(from, time).0);
    Area { left, top, width: time.at(moment(to, time).0) - left, height }
}

fn draw_total(total: &Series, cores: f64, time: Axis) -> Markup {
    let bottom = TOP + TOTAL_HEIGHT;
    let axis = Axis::new(total.0.iter().copied().fold(cores, f64::max), bottom, TOP);
    html! {
        (columns(0, BINS, time, (TOP, TOTAL_HEIGHT)).draw("well"))
        (label("strong", (4.0, TOP + TOTAL_HEIGHT / 2.0), "cores held"))
        @for (y, tick) in axis.ticks(5.0, 1.0, "") {
            path.rule d={ "M" (Pixels(LEFT)) " " (Pixels(y)) "H" (Pixels(RIGHT)) } {}
            (label("soft end", (LEFT - 8.0, y), &tick))
        }
        @for (bin, &held) in total.0.iter().enumerate() {
            g {
                title {
                    "From " (moment(bin, time)) ": " (format!("{held:.1}")) " of " (cores) " cores"
                }
                (columns(bin, bin + 1, time, (axis.at(held), bottom - axis.at(held))).draw("blue"))
            }
        }
    }
}

impl Row {
    fn is_down(&self, bin: usize) -> bool {
        self.down.0[bin] >= self.cores / 2.0
    }

    fn draw(&self, top: f64, time: Axis) -> Markup {
        // Rounding up keeps a little work from looking like none.
        let shade = |bin: usize| {
            (self.held.0[bin] / self.cores * SHADES - 1e-6).ceil().clamp(0.0, SHADES) / SHADES
        };
        let bins = Vec::from_iter((0..BINS).map(|bin| (bin, shade(bin), self.is_down(bin))));
        html! {
            (label("soft end", (LEFT - 8.0, top + ROW / 2.0), &text::fit(&self.name, LEFT - 12.0)))
            (columns(0, BINS, time, (top, ROW - 1.0)).draw("well"))
            @for alike in bins.chunk_by(|one, other| (one.1, one.2) == (other.1, other.2)) {
                @let (first, shade, is_down) = alike[0];
                @let area = columns(first, first + alike.len(), time, (top, ROW - 1.0));
                @if shade > 0.0 {
                    g fill-opacity=(shade) {
                        title {
                            "From " (moment(first, time)) ": up to "
                            (format!("{:.0}", shade * 100.0)) "% held"
                        }
                        (area.draw("blue"))
                    }
                }
                @if is_down { (hatch(area)) }
            }
        }
    }
}
