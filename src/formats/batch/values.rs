//! Jobs that a program states as values.

use super::builder::Builder;
use super::settings::Settings;
use super::spec::Run;
use crate::formats::{InputError, Origin};
use crate::model::{Bytes, Cores, Seconds, Widths};

/// Some keys of a `[[job]]`, not yet checked.
#[derive(Clone, Debug, Default)]
pub struct StatedJob {
    pub name: Option<String>,
    pub app: Option<String>,
    pub run: Option<String>,
    pub owner: Option<String>,
    pub after: Vec<String>,
    /// The fewest and the most.
    pub cores: Option<(u32, u32)>,
    pub memory: Option<u64>,
    pub work: Option<f64>,
    pub estimate: Option<f64>,
    pub arrival: Option<f64>,
    pub copies: Option<u32>,
}

pub fn read(
    jobs: &[StatedJob],
    defaults: &Settings,
    builder: &mut Builder,
) -> Result<(), InputError> {
    for (job, number) in jobs.iter().zip(1..) {
        let origin = Origin::new(&format!("job {number}"));
        job.check(&origin)?;
        builder.add(&job.over(defaults.clone(), &origin), &origin)?;
    }
    Ok(())
}

impl StatedJob {
    fn check(&self, origin: &Origin) -> Result<(), InputError> {
        const TEXT: &str = "give text that is not blank and has no NUL";
        let is_text = |text: &String| !text.trim().is_empty() && !text.contains('\0');
        let is_positive = |number: f64| number.is_finite() && number > 0.0;
        let is_moment = |time: f64| time == 0.0 || is_positive(time);
        let is_range = |(fewest, most)| (1..u32::MAX).contains(&fewest) && fewest <= most;
        let is_size = |bytes| (1..u64::MAX).contains(&bytes);
        origin.check(&[
            ("name", self.name.iter().all(is_text), TEXT),
            ("app", self.app.iter().all(is_text), TEXT),
            ("command", self.run.iter().all(is_text), TEXT),
            ("owner", self.owner.iter().all(is_text), TEXT),
            ("after", self.after.iter().all(is_text), TEXT),
            ("cores", self.cores.is_none_or(is_range), "give counts from 1 up, the fewest first"),
            ("memory", self.memory.is_none_or(is_size), "give a number of bytes above zero"),
            ("work", self.work.is_none_or(is_positive), "give a finite number above zero"),
            ("estimate", self.estimate.is_none_or(is_positive), "give a finite time above zero"),
            ("arrival", self.arrival.is_none_or(is_moment), "give a finite time from zero up"),
            ("copies", self.copies != Some(0), "give a number from 1 up"),
        ])
    }

    fn over(&self, defaults: Settings, origin: &Origin) -> Settings {
        let range = |(fewest, most)| Widths::Range(Cores(fewest), Cores(most));
        Settings {
            name: self.name.clone(),
            app: self.app.clone().or(defaults.app),
            run: self.run.as_ref().map(|code| Run::Code(code.trim_ascii_end().into())),
            owner: self.owner.clone(),
            after: self.after.iter().map(|name| (name.clone(), origin.clone())).collect(),
            cores: self.cores.map(range).or(defaults.cores),
            memory: self.memory.map(Bytes).or(defaults.memory),
            work: self.work,
            estimate: self.estimate.map(Seconds),
            // Negative zero would be ordered before zero.
            arrival: self.arrival.map(|time| Seconds(time.abs())),
            copies: self.copies.or(defaults.copies),
            ..defaults
        }
    }
}
