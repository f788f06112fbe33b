//! Figures as SVG. Each chart bounds its marks, so that no input makes a page large.

mod axis;
pub mod bars;
pub mod curves;
mod gantt;
pub mod heat_map;
mod legend;
mod occupancy;
pub mod timeline;

use std::fmt::Write;

use maud::{Markup, Render, html};

/// That of the page's column.
const WIDTH: f64 = 960.0;

/// A length in a chart, which is written no finer than it can be seen.
#[derive(Clone, Copy)]
struct Pixels(f64);

impl std::fmt::Display for Pixels {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rounded = (self.0 * 10.0).round() / 10.0;
        write!(formatter, "{}", if rounded.is_finite() { rounded } else { 0.0 })
    }
}

impl Render for Pixels {
    fn render_to(&self, buffer: &mut String) {
        write!(buffer, "{self}").ok();
    }
}

#[derive(Clone, Copy)]
struct Area {
    left: f64,
    top: f64,
    width: f64,
    height: f64,
}

impl Area {
    fn draw(self, class: &str) -> Markup {
        html! {
            rect class=[Some(class).filter(|class| !class.is_empty())] x=(Pixels(self.left))
                y=(Pixels(self.top))
                width=(Pixels(self.width)) height=(Pixels(self.height)) {}
        }
    }

    fn middle(self) -> f64 {
        self.top + self.height / 2.0
    }
}

/// One line, whose middle is at `y`.
fn label(class: &str, (x, y): (f64, f64), text: &str) -> Markup {
    html! { text class=(class) x=(Pixels(x)) y=(Pixels(y + 4.0)) { (text) } }
}

fn frame(class: &str, title: &str, (width, height): (f64, f64), content: Markup) -> Markup {
    html! {
        svg xmlns="http://www.w3.org/2000/svg" class=(class) role="img" aria-label=(title)
            width=(Pixels(width)) height=(Pixels(height))
            viewBox={ "0 0 " (Pixels(width)) " " (Pixels(height)) } { (content) }
    }
}
