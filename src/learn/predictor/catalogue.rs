//! The measured cells of a table, and which of them a question means.

use std::collections::{BTreeMap, BTreeSet};

use super::cell::{Repeats, Situation};
use super::sizes::Sizes;
use crate::learn::Trust;
use crate::learn::alone::Setting;
use crate::learn::completion::Noise;
use crate::learn::labels::{Labels, STRANGER};
use crate::learn::statistics::{commonest, median};
use crate::model::{Measurement, USUAL_STRETCH_COST};

/// The width of a row that names none.
const ANY_WIDTH: u32 = 0;
/// The ways of a cache that no row says anything about.
const USUAL_WAYS: u32 = 12;

pub struct Catalogue {
    /// Victims, and then those that were only neighbours.
    pub apps: Labels,
    /// The empty name stands for rows that name no machine.
    pub machines: Labels,
    pub cells: BTreeMap<Situation, Repeats>,
    pub sizes: Sizes,
    whole_caches: BTreeMap<u32, u32>,
    /// By app, then machine: the width most often timed, which is [`ANY_WIDTH`] only if no other is.
    usual_widths: BTreeMap<(u32, u32), u32>,
    timed_apps: BTreeSet<u32>,
}

impl Catalogue {
    pub fn new(rows: &[&Measurement], trust: Trust) -> Self {
        let (mut apps, mut machines) = (Labels::default(), Labels::default());
        let mut files: BTreeMap<(u32, u32), Vec<&Measurement>> = BTreeMap::new();
        let mut caches: BTreeMap<u32, (Option<u32>, bool)> = BTreeMap::new();
        let rows: Vec<_> = rows
            .iter()
            .filter_map(|&row| Some((row, row.seconds?.0 * row.unstretched(USUAL_STRETCH_COST).1)))
            .filter(|&(row, seconds)| seconds > 0.0 && !row.rules_out_stretching())
            .collect();
        for &(row, _) in &rows {
            let machine = machines.add(row.machine.as_deref().unwrap_or_default());
            files.entry((apps.add(&row.app), machine)).or_default().push(row);
            let (most, unlimited) = caches.entry(machine).or_default();
            (*most, *unlimited) = (row.ways.max(*most), *unlimited || row.ways.is_none());
        }
        for neighbour in rows.iter().flat_map(|(row, _)| &row.beside) {
            apps.add(&neighbour.app);
        }
        // Rows with the whole cache have more of it than rows with a share, by an unknown amount.
        let whole = |(machine, (most, unlimited)): (u32, (Option<u32>, bool))| {
            Some((machine, if unlimited { most?.saturating_add(1).max(USUAL_WAYS) } else { most? }))
        };
        let usual_width = |rows: &[&Measurement]| {
            commonest(rows.iter().filter_map(|row| width_of(row))).unwrap_or(ANY_WIDTH)
        };
        let finite = rows.iter().filter(|(_, seconds)| seconds.is_finite());
        let mut catalogue = Self {
            timed_apps: finite.map(|(row, _)| apps.number(&row.app)).collect(),
            apps,
            machines,
            cells: BTreeMap::new(),
            sizes: Sizes::fit(&files, trust),
            whole_caches: caches.into_iter().filter_map(whole).collect(),
            usual_widths: files.iter().map(|(&key, rows)| (key, usual_width(rows))).collect(),
        };
        for (row, seconds) in rows {
            let situation = catalogue.as_written(row);
            let size = catalogue.sizes.of(situation.setting, row).mean.exp();
            catalogue.cells.entry(situation).or_default().0.push(seconds / size);
        }
        catalogue
    }

    pub fn is_timed(&self, app: u32) -> bool {
        self.timed_apps.contains(&app)
    }

    pub fn as_written(&self, row: &Measurement) -> Situation {
        self.on(self.machines.number(row.machine.as_deref().unwrap_or_default()), row)
    }

    fn on(&self, machine: u32, row: &Measurement) -> Situation {
        let mut presences = BTreeMap::new();
        for other in row.beside.iter().filter(|other| other.presence > 0.0) {
            *presences.entry(self.apps.number(&other.app)).or_insert(0.0) += other.presence;
        }
        let whole = self.whole_caches.get(&machine).or(self.whole_caches.values().max());
        let ways = row.ways.unwrap_or(whole.copied().unwrap_or(USUAL_WAYS));
        let amounts = [width_of(row).unwrap_or(ANY_WIDTH), ways];
        Situation {
            setting: Setting { app: self.apps.number(&row.app), machine, amounts },
            beside: presences
                .into_iter()
                .map(|(app, presence)| (app, f64::to_bits(presence)))
                .collect(),
        }
    }

    /// What a question means. Rows that name no machine or no width hold for any, and a question
    /// that names none means the app's only machine and its usual width.
    pub fn resolve(&self, question: &Measurement) -> Situation {
        let app = self.apps.number(&question.app);
        let files = || self.usual_widths.range((app, 0)..=(app, STRANGER));
        let named = match &question.machine {
            Some(name) => self.machines.number(name),
            None => files()
                .next()
                .filter(|_| files().nth(1).is_none())
                .map_or(STRANGER, |(key, _)| key.1),
        };
        let machines = [named, self.machines.number("")].into_iter();
        let machines = machines
            .filter_map(|machine| Some((machine, *self.usual_widths.get(&(app, machine))?)));
        let readings: Vec<Situation> = machines
            .flat_map(|(machine, usual)| {
                let asked = question.cores.map_or(usual, |cores| cores.0);
                let fitted = if usual == ANY_WIDTH { ANY_WIDTH } else { asked };
                let widths = if question.cores.is_some() {
                    [fitted, ANY_WIDTH]
                } else {
                    [ANY_WIDTH, fitted]
                };
                widths.map(|width| self.on(machine, question).with_width(width))
            })
            .collect();
        let measured = |reading: &&Situation| self.cells.contains_key(reading);
        let has_alone = |reading: &&Situation| self.cells.contains_key(&reading.alone());
        if let Some(reading) = readings.iter().find(measured).or(readings.iter().find(has_alone)) {
            return reading.clone();
        }
        let own = readings.iter().take(2).max_by_key(|reading| reading.setting.amounts[0]);
        own.cloned().unwrap_or_else(|| {
            let usual = commonest(files().map(|(_, &width)| width)).unwrap_or(ANY_WIDTH);
            let asked = question.cores.filter(|_| usual != ANY_WIDTH);
            self.on(named, question).with_width(asked.map_or(usual, |cores| cores.0))
        })
    }

    /// The setting's place on a curve. A time with no width has none, if the app has others.
    pub fn on_curve(&self, setting: Setting) -> Option<Setting> {
        let usual = self.usual_widths.get(&(setting.app, setting.machine));
        let [cores, ways] = setting.amounts;
        (cores != ANY_WIDTH || usual.is_none_or(|&usual| usual == ANY_WIDTH))
            .then_some(Setting { amounts: [cores.max(1), ways], ..setting })
    }

    /// What repeats show of the noise, with nothing assumed. Wild runs count as merely bad ones.
    pub fn noise(&self) -> Noise {
        const WILD: f64 = 4.0 * 1.48;
        let (mut distances, mut freedom) = (Vec::new(), 0.0);
        for repeats in self.cells.values().filter(|repeats| repeats.logs().nth(1).is_some()) {
            let centre = repeats.typical().unwrap_or_default();
            distances.extend(repeats.logs().map(|value| (value - centre).abs()));
            freedom += repeats.logs().count() as f64 - 1.0;
        }
        let most = (WILD * median(distances.clone()).unwrap_or_default()).max(0.1);
        let squares: f64 = distances.iter().map(|distance| distance.min(most).powi(2)).sum();
        Noise { deviation: (squares / f64::max(freedom, 1.0)).sqrt(), freedom }
    }
}

/// A stretched run counts at the cores that it had.
fn width_of(row: &Measurement) -> Option<u32> {
    Some(row.unstretched(USUAL_STRETCH_COST).0?.0)
}
