//! Dense numbers for names, and the families that names suggest.

use std::collections::BTreeMap;

use crate::model::Kernel;

/// The number of a name that was never seen.
pub const STRANGER: u32 = u32::MAX;

#[derive(Default)]
pub struct Labels(BTreeMap<String, u32>);

impl Labels {
    pub fn add(&mut self, name: &str) -> u32 {
        self.find(name).unwrap_or_else(|| {
            let number = self.0.len() as u32;
            self.0.insert(name.to_owned(), number);
            number
        })
    }

    pub fn find(&self, name: &str) -> Option<u32> {
        self.0.get(name).copied()
    }

    pub fn number(&self, name: &str) -> u32 {
        self.find(name).unwrap_or(STRANGER)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u32)> {
        self.0.iter().map(|(name, &number)| (name.as_str(), number))
    }

    /// In the order of their numbers.
    pub fn names(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.len()];
        self.iter().for_each(|(name, number)| names[number as usize] = name.to_owned());
        names
    }

    /// Each name's family, by its number. `sim-small` and `sim.large` may be one program; whether
    /// that makes them alike is left to the measurements.
    pub fn families(&self) -> Vec<u32> {
        let mut stems = Self::default();
        let mut families = vec![0; self.len()];
        for (name, number) in self.iter() {
            let mut words = name.split(|letter: char| !letter.is_alphanumeric());
            let stem = words.find(|word| !word.is_empty()).unwrap_or(name);
            let stem = if Kernel::is_app(name) { name } else { stem };
            families[number as usize] = stems.add(stem);
        }
        families
    }
}
