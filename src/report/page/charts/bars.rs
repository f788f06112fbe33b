//! Labelled bars from zero, with intervals where there are any.

use maud::{Markup, html};

use super::axis::Axis;
use super::{Area, Pixels, WIDTH, frame, label};
use crate::report::page::text;

const ROW: f64 = 24.0;
const LABELS: f64 = 270.0;
const FIGURES: f64 = 190.0;

pub struct Bar {
    label: String,
    value: f64,
    figure: String,
    /// Half of the interval.
    pub margin: Option<f64>,
    pub is_stressed: bool,
}

impl Bar {
    pub fn new(label: &str, value: f64, figure: String) -> Self {
        Self { label: label.to_owned(), value, figure, margin: None, is_stressed: false }
    }

    pub fn stressed(self) -> Self {
        Self { is_stressed: true, ..self }
    }

    fn reach(&self) -> f64 {
        self.value + self.margin.unwrap_or_default()
    }
}

pub fn chart(title: &str, bars: &[Bar]) -> Markup {
    let most = bars.iter().map(Bar::reach).filter(|reach| reach.is_finite()).fold(0.0, f64::max);
    let least =
        bars.iter().map(|bar| bar.value).filter(|value| value.is_finite()).fold(0.0, f64::min);
    let axis = Axis::new(most - least, LABELS, WIDTH - FIGURES);
    let at = |value: f64| axis.at(value - least);
    let rows = html! {
        @for (row, bar) in bars.iter().enumerate() {
            @let (left, right) = (at(bar.value.min(0.0)), at(bar.value.max(0.0)));
            @let (top, width) = (row as f64 * ROW + 4.0, (right - left).max(1.0));
            @let area = Area { left, top, width, height: ROW - 8.0 };
            @let (middle, weight) = (area.middle(), if bar.is_stressed { "strong" } else { "" });
            g {
                title { (text::clip(&bar.label, 120)) ": " (bar.figure) }
                (label(weight, (0.0, middle), &text::fit(&bar.label, LABELS - 24.0)))
                (area.draw(if bar.is_stressed { "blue" } else { "grey" }))
                @if let Some(margin) = bar.margin {
                    @let (low, high) = (Pixels(at(bar.value - margin)), Pixels(at(bar.reach())));
                    path.whisker d=(format!(
                        "M{low} {}v10v-5H{high}v-5v10", Pixels(middle - 5.0)
                    )) {}
                }
                (label(weight, (at(bar.reach().max(0.0)) + 8.0, middle), &bar.figure))
            }
        }
    };
    frame("bars", title, (WIDTH, bars.len() as f64 * ROW), rows)
}
