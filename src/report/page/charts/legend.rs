//! Keys under a chart, in as many lines as they need.

use maud::{Markup, html};

use super::{Pixels, WIDTH, label};
use crate::report::page::text;

const LINE: f64 = 20.0;

/// Each key is a symbol around the origin, and its meaning. Returns the lower edge too.
pub fn draw(keys: &[(Markup, String)], left: f64, top: f64) -> (Markup, f64) {
    let (mut x, mut y) = (left, top + LINE / 2.0);
    let mut drawn = Vec::new();
    for (symbol, meaning) in keys {
        let meaning = text::fit(meaning, 220.0);
        let width = text::width(&meaning) + 32.0;
        if x + width > WIDTH {
            (x, y) = (left, y + LINE);
        }
        drawn.push(html! {
            g transform={ "translate(" (Pixels(x + 6.0)) " " (Pixels(y)) ")" } { (symbol) }
            (label("soft", (x + 18.0, y), &meaning))
        });
        x += width;
    }
    (html! { @for key in drawn { (key) } }, if keys.is_empty() { top } else { y + LINE / 2.0 })
}

pub fn swatch(class: &str, opacity: f64) -> Markup {
    html! { rect class=(class) x="-6" y="-6" width="12" height="12" fill-opacity=(opacity) {} }
}
