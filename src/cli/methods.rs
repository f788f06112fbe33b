//! Reads a flag's value from a table of methods, which also gives its help and its completions.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Command, Error};

use crate::formats::closest;
use crate::policy::Entry;

#[derive(Clone)]
pub struct OneOf<Method>(Vec<Entry<Method>>);

pub fn one_of<Method>(table: impl Into<Vec<Entry<Method>>>) -> OneOf<Method> {
    OneOf(table.into())
}

impl<Method: Copy> OneOf<Method> {
    fn find(&self, text: &str) -> Result<Method, String> {
        let found = self.0.iter().find(|entry| entry.is_called(text));
        found.map(|entry| entry.method).ok_or_else(|| {
            let names = Vec::from_iter(self.0.iter().map(|entry| entry.name));
            let guess = closest(text, names.iter().copied());
            let guess = guess.map(|name| format!("\n  help: did you mean `{name}`?"));
            format!("the methods are {}{}", names.join(", "), guess.unwrap_or_default())
        })
    }
}

impl<Method: Copy + Send + Sync + 'static> TypedValueParser for OneOf<Method> {
    type Value = Method;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        text: &OsStr,
    ) -> Result<Method, Error> {
        let table = self.clone();
        (move |text: &str| table.find(text)).parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(|entry| PossibleValue::new(entry.name).help(entry.help))))
    }
}
