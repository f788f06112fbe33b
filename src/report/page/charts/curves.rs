//! An app's time against its cores or its cache ways: the fitted line, and the measured points.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::axis::Axis;
use super::{Pixels, WIDTH, frame, label};
use crate::model::{Cores, Measurement, Profile, Seconds};
use crate::report::page::text;

const SIZE: (f64, f64) = (WIDTH / 3.0, 200.0);
const MOST_POINTS: usize = 128;
const LINE_STEPS: u32 = 64;

pub struct Plot {
    app: String,
    resource: Resource,
    line: Vec<(u32, f64)>,
    points: Vec<Point>,
}

#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Cores,
    Ways,
}

#[derive(Clone, Copy)]
struct Point {
    amount: u32,
    value: f64,
    is_alone: bool,
    /// On a cache curve, its row gives no ways, so `amount` is only where the curve ends.
    has_whole_cache: bool,
}

/// As the time of a job of size 1, which is what curves are of.
fn usual_time(row: &Measurement, profile: &Profile) -> Option<f64> {
    let seen = row.job.and_then(|job| profile.seen.get(&job));
    let size = profile.apparent_size(row.work, row.input) * seen.map_or(1.0, |seen| seen.size);
    Some(row.seconds?.0 / size)
}

impl Plot {
    pub fn scaling(app: &str, profile: &Profile, rows: &[&Measurement]) -> Option<Self> {
        let curve = profile.curve.as_ref()?;
        // In a table that always states the ways, the most stand for the whole cache.
        let whole = rows.iter().map(|row| row.ways.unwrap_or(u32::MAX)).max()?;
        let points =
            rows.iter().filter(|row| row.ways.unwrap_or(u32::MAX) == whole).filter_map(|row| {
                let (amount, value) = (row.cores?.0, usual_time(row, profile)?);
                Some(Point {
                    amount,
                    value,
                    is_alone: row.beside.is_empty(),
                    has_whole_cache: false,
                })
            });
        Self::new(app, Resource::Cores, points, |cores| curve.at(Cores(cores)).0)
    }

    pub fn cache(app: &str, profile: &Profile, rows: &[&Measurement]) -> Option<Self> {
        let (curve, by_ways) = profile.curve.as_ref().zip(profile.ways.as_ref())?;
        let points = rows
            .iter()
            .filter(|row| row.ways.is_some() || row.beside.is_empty())
            .filter_map(|row| {
                Some(Point {
                    amount: row.ways.unwrap_or(by_ways.factors.len() as u32),
                    value: usual_time(row, profile)? / curve.at(row.cores.unwrap_or(Cores::ONE)).0,
                    is_alone: row.beside.is_empty(),
                    has_whole_cache: row.ways.is_none(),
                })
            });
        Self::new(app, Resource::Ways, points, |ways| by_ways.factor(f64::from(ways)))
    }

    /// `None` with points at fewer than two amounts, since the line would be only assumed.
    fn new(
        app: &str,
        resource: Resource,
        points: impl Iterator<Item = Point>,
        fitted: impl Fn(u32) -> f64,
    ) -> Option<Self> {
        let mut points = Vec::from_iter(points.filter(|point| point.value.is_finite()));
        let mut amounts = BTreeSet::from_iter(points.iter().map(|point| point.amount));
        let (&least, &most) =
            amounts.first().zip(amounts.last()).filter(|(least, most)| least < most)?;
        if amounts.len() > LINE_STEPS as usize {
            amounts = BTreeSet::from([most]);
        }
        amounts.extend((least..most).step_by((most - least).div_ceil(LINE_STEPS) as usize));
        let line = amounts.into_iter().map(|amount| (amount, fitted(amount)));
        let line = line.filter(|(_, value)| value.is_finite()).collect();

        // Each amount keeps its newest runs, and those alone before any others.
        points.reverse();
        points.sort_by_key(|point| (point.amount, !point.is_alone));
        let groups = Vec::from_iter(points.chunk_by(|one, other| one.amount == other.amount));
        let each = (MOST_POINTS / groups.len()).max(1);
        let kept = groups.iter().step_by(groups.len().div_ceil(MOST_POINTS));
        let points = kept.flat_map(|group| group.iter().take(each).copied()).collect();
        Some(Self { app: text::name(app), resource, line, points })
    }

    pub fn chart(&self) -> Markup {
        let all = || {
            self.line
                .iter()
                .copied()
                .chain(self.points.iter().map(|point| (point.amount, point.value)))
        };
        let widest = all().map(|(amount, _)| amount).max().unwrap_or_default();
        let across = Axis::new(f64::from(widest) * 1.04, 56.0, SIZE.0 - 18.0);
        let up =
            Axis::new(all().map(|(_, value)| value).fold(0.0, f64::max) * 1.1, SIZE.1 - 44.0, 28.0);
        let (unit, ticks) = match self.resource {
            Resource::Cores => ("cores", up.time_ticks(5.0)),
            Resource::Ways => ("cache ways", up.ticks(5.0, 0.0, "×")),
        };
        let place =
            |amount: u32, value: f64| (Pixels(across.at(f64::from(amount))), Pixels(up.at(value)));
        let line = self.line.iter().map(|&(amount, value)| place(amount, value));
        let content = html! {
            (label(
                "strong", (across.from, 14.0), &text::fit(&self.app, across.to - across.from - 20.0)
            ))
            @for (y, tick) in ticks {
                path.rule d={ "M" (Pixels(across.from)) " " (Pixels(y)) "H" (Pixels(across.to)) } {}
                (label("soft end", (across.from - 6.0, y), &tick))
            }
            @for (x, tick) in across.ticks(6.0, 1.0, "") {
                (label("soft middle", (x, up.from + 12.0), &tick))
            }
            (label("soft middle", ((across.from + across.to) / 2.0, up.from + 28.0), unit))
            polyline.line points={ @for (x, y) in line { (x) "," (y) " " } } {}
            @for &Point { amount, value, is_alone, has_whole_cache } in &self.points {
                @let (x, y) = place(amount, value);
                circle class=(if is_alone { "point" } else { "hollow" }) cx=(x) cy=(y) r="3" {
                    title {
                        "Measured: "
                        @if self.resource == Resource::Cores { (Seconds(value)) } @else {
                            (format!("{value:.2}×"))
                        }
                        @if has_whole_cache { " with the whole cache" } @else { " at " (amount) }
                    }
                }
            }
        };
        frame("curve", &format!("{} by {unit}", self.app), SIZE, content)
    }
}
