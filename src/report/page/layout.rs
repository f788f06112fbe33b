//! The frame of every page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

/// The colours and the charts' rules, which a picture on its own needs too.
pub const CHART_STYLE: &str = include_str!("charts.css");
const PAGE_STYLE: &str = include_str!("page.css");
/// A second guard, should a name ever get past the escaping.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// What a page opens with.
pub struct Answer {
    /// The command, and what it was given.
    pub subject: String,
    pub headline: String,
    pub against: String,
    pub held_back: String,
    pub notes: Vec<String>,
}

pub fn page(answer: &Answer, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (answer.subject) }
                style { (PreEscaped(CHART_STYLE)) (PreEscaped(PAGE_STYLE)) }
            }
            body {
                header {
                    p.subject { (answer.subject) }
                    h1 { (answer.headline) }
                    @for lead in [&answer.against, &answer.held_back] {
                        @if !lead.is_empty() { p.lead { (lead) } }
                    }
                    @if !answer.notes.is_empty() {
                        ul { @for note in &answer.notes { li { (note) } } }
                    }
                }
                main { (body) }
                footer { "Drawn by corun " (env!("CARGO_PKG_VERSION")) "." }
            }
        }
    };
    page.into_string()
}

pub fn section(heading: &str, caption: &str, content: Markup) -> Markup {
    html! {
        section {
            h2 { (heading) }
            @if !caption.is_empty() { p.caption { (caption) } }
            div.wide { (content) }
        }
    }
}

pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> Markup {
    html! {
        table {
            thead { tr { @for heading in header { th { (heading) } } } }
            tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
        }
    }
}
