//! `corun predict --validate`: the scores, and what to make of them.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{excess, name};
use crate::learn::{Method, RowKind, Score, Trust, cross_validate};
use crate::model::Measurement;
use crate::report;

/// With fewer rows than this, a score may be luck.
const FEW_ROWS: usize = 20;

/// The first method is the one that would predict.
pub fn validate(
    rows: &[&Measurement],
    method: Option<Method>,
    seed: u64,
) -> Result<Vec<(Method, Score)>> {
    let fits = |&method: &Method| {
        let problem = excess(method, rows, Trust::Given);
        problem.inspect(|problem| report::say(format!("{problem}, so it is left out"))).is_none()
    };
    let all = || [Method::Auto, Method::Sgd, Method::ItemBased].into_iter().filter(fits).collect();
    let methods = method.map_or_else(all, |only| vec![only]);
    let score =
        |method| cross_validate(rows, method, seed).into_iter().map(move |score| (method, score));
    let scores: Vec<_> = methods.into_iter().flat_map(score).collect();
    if scores.is_empty() {
        bail!(
            "no time can be hidden and predicted from the rest\n  \
             help: measure an app on a second machine, width or cache share, or beside a neighbour"
        );
    }
    Ok(scores)
}

pub fn score_to_json(&(method, score): &(Method, Score)) -> Value {
    let mut fields = json!(score);
    fields["method"] = json!(name(method));
    fields
}

fn percent(part: f64) -> String {
    format!("{:.1}%", 100.0 * part)
}

fn times(kind: RowKind) -> &'static str {
    match kind {
        RowKind::Alone => "alone",
        RowKind::Beside => "with neighbours",
    }
}

pub fn describe(scores: &[(Method, Score)]) -> String {
    let cells = |&(method, score): &(Method, Score)| {
        let [mean, median, coverage] =
            [score.mean_error, score.median_error, score.coverage].map(percent);
        [
            name(method).into(),
            times(score.kind).into(),
            score.rows.to_string(),
            mean,
            median,
            coverage,
        ]
    };
    let header =
        ["METHOD", "TIMES", "HIDDEN ROWS", "MEAN ERROR", "MEDIAN ERROR", "IN 90% INTERVAL"];
    let mut text = report::table(header, scores.iter().map(cells));
    for (_, score) in scores.iter().filter(|(method, _)| name(*method) == name(scores[0].0)) {
        text = format!("{text}\n\n{}", advice(score, scores).join("\n"));
    }
    text
}

fn advice(score: &Score, all: &[(Method, Score)]) -> Vec<String> {
    let (kind, error) = (times(score.kind), percent(score.mean_error));
    let mut lines = vec![format!("Expect predicted times {kind} to be off by about {error}.")];
    if score.rows < FEW_ROWS {
        lines.push("So few rows could be hidden that this may be luck: measure more.".into());
        return lines;
    }
    // Two standard errors of a share near nine tenths, and some slack.
    let chance = 0.03 + 2.0 * (0.09 / score.rows as f64).sqrt();
    let verdict = match score.coverage - 0.9 {
        gap if gap < -chance => {
            "The intervals are too narrow for this table: allow more than they say."
        }
        gap if gap > chance => "The intervals are wider than this table needs.",
        _ => "The intervals can be taken at their word.",
    };
    lines.push(verdict.into());
    let rivals = all.iter().filter(|(_, other)| other.kind == score.kind);
    let best = rivals.min_by(|left, right| left.1.mean_error.total_cmp(&right.1.mean_error));
    if let Some((method, _)) = best.filter(|(_, best)| best.mean_error < 0.9 * score.mean_error) {
        lines.push(format!("`--method {}` does better here.", name(*method)));
    }
    if score.mean_error > 0.1 {
        lines.push("To do better, measure the rows that `--next N` picks.".into());
    }
    lines
}
