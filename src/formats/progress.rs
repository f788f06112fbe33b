//! A pattern by which a job's output shows its progress.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pattern::Pattern;

/// With a group, that is a rising count which the job prints. Without one, each match is one unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ProgressPattern(Arc<Pattern>);

impl ProgressPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let pattern = Pattern::new(text).map_err(|error| {
            let text = error.to_string();
            text.rsplit_once("error: ").map_or(text.as_str(), |(_, cause)| cause).to_owned()
        })?;
        if pattern.captures_len() > 2 {
            return Err("it has several groups: keep the one around the number, and write (?:...) for others".into());
        }
        Ok(Self(pattern.into()))
    }

    pub fn counts_matches(&self) -> bool {
        self.0.captures_len() == 1
    }

    /// The units done in these whole `lines`. `count` is the last one that the job printed.
    pub fn units(&self, lines: &[u8], count: &mut Option<f64>) -> f64 {
        if self.counts_matches() {
            return split(lines).filter(|line| self.0.is_match(line)).count() as f64;
        }
        // A count that falls has begun again, as with each epoch's steps.
        self.numbers(lines)
            .map(|new| new - count.replace(new).filter(|&old| old <= new).unwrap_or(new.min(0.0)))
            .sum()
    }

    /// What the group finds in these whole `lines`.
    pub fn numbers(&self, lines: &[u8]) -> impl Iterator<Item = f64> {
        split(lines).filter_map(|line| {
            let digits = str::from_utf8(self.0.captures(line)?.get(1)?.as_bytes()).ok()?;
            digits.trim().replace([',', '_'], "").parse().ok().filter(|new: &f64| new.is_finite())
        })
    }
}

fn split(lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty())
}

impl From<ProgressPattern> for String {
    fn from(pattern: ProgressPattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl TryFrom<String> for ProgressPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_may_skip_restart_and_overwrite_their_line() {
        let (pattern, mut count) = (ProgressPattern::parse(r"^step ([\d,]+)").unwrap(), None);
        assert_eq!(pattern.units(b"loading\nstep 500\rstep 1,500\r\n", &mut count), 1500.0);
        assert_eq!(pattern.units(b"step 2,000\nstep 100\nnext step 7\n", &mut count), 600.0);
    }

    #[test]
    fn without_a_group_each_line_that_matches_is_a_unit() {
        let pattern = ProgressPattern::parse("done").unwrap();
        assert_eq!(pattern.units(b"a done\nb failed\nc done, done\n", &mut None), 2.0);
    }
}
