//! From values to pixels, with round ticks.

const MOST_TICKS: usize = 12;

/// It begins at zero.
#[derive(Clone, Copy)]
pub struct Axis {
    pub most: f64,
    pub from: f64,
    pub to: f64,
}

impl Axis {
    pub fn new(most: f64, from: f64, to: f64) -> Self {
        Self { most: if most.is_normal() && most > 0.0 { most } else { 1.0 }, from, to }
    }

    pub fn at(self, value: f64) -> f64 {
        self.from + (self.to - self.from) * (value / self.most).clamp(0.0, 1.0)
    }

    /// Each tick's pixel and text. There are about `wanted` steps, none finer than `finest`.
    pub fn ticks(self, wanted: f64, finest: f64, suffix: &str) -> Vec<(f64, String)> {
        self.multiples(round_up(self.most / wanted).max(finest), (1.0, suffix))
    }

    pub fn time_ticks(self, wanted: f64) -> Vec<(f64, String)> {
        let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "m"), (1.0, "s")];
        let unit =
            units.into_iter().find(|(unit, _)| self.most / wanted > unit / 2.0).unwrap_or(units[3]);
        self.multiples(round_up(self.most / unit.0 / wanted), unit)
    }

    fn multiples(self, step: f64, (unit, suffix): (f64, &str)) -> Vec<(f64, String)> {
        let decimals = (-step.log10().floor()).clamp(0.0, 9.0) as usize;
        let values = (0..MOST_TICKS).map(|index| index as f64 * step);
        let tick = |value: f64| match value {
            0.0 => (self.from, "0".to_owned()),
            1e7.. => (self.at(value * unit), format!("{value:.1e}{suffix}")),
            _ => (self.at(value * unit), format!("{value:.decimals$}{suffix}")),
        };
        values.take_while(|value| value * unit <= self.most * (1.0 + 1e-9)).map(tick).collect()
    }
}

/// To 1, 2 or 5 times a power of ten.
fn round_up(step: f64) -> f64 {
    let power = 10_f64.powf(step.log10().floor());
    [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= step).unwrap_or(10.0) * power
}
