//! Jobs, nodes and measurements, which a command gets from files and the library also as values.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::builder::{MapValueParser, PathBufValueParser, TypedValueParser, ValueParserFactory};

use crate::formats::batch::StatedJob;
use crate::formats::cluster::{self, StatedNode};
use crate::model::{Measurement, Node};

#[derive(Clone, Debug)]
pub enum Input<Item> {
    File(PathBuf),
    Values(Arc<[Item]>),
}

/// What a caller of the library gives in place of a command's workload, `--cluster` and `--data`.
#[derive(Clone, Debug)]
pub struct Inputs {
    pub workload: Input<StatedJob>,
    pub cluster: Option<Input<StatedNode>>,
    pub data: Option<Input<Measurement>>,
}

impl<Item: Clone> Input<Item> {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Values(_) => None,
        }
    }

    /// What a message calls it.
    pub fn name(&self, of_values: &str) -> String {
        self.path().map_or(of_values.to_owned(), |path| path.display().to_string())
    }

    /// Puts `given` in the place of `flag`. It is refused if the flag was set as well.
    pub fn supply(place: &mut Option<Self>, given: &Option<Self>, flag: &str) -> Result<()> {
        ensure!(
            place.is_none() || given.is_none(),
            "the study sets `{flag}` both by a method and by `option`\n  help: leave out the option"
        );
        *place = place.take().or_else(|| given.clone());
        Ok(())
    }
}

impl Input<StatedNode> {
    pub fn nodes(&self) -> Result<Vec<Node>> {
        Ok(match self {
            Self::File(path) => cluster::read(path)?,
            Self::Values(nodes) => cluster::from_values(nodes)?,
        })
    }
}

impl<Item: Clone + Send + Sync + 'static> ValueParserFactory for Input<Item> {
    type Parser = MapValueParser<PathBufValueParser, fn(PathBuf) -> Self>;

    fn value_parser() -> Self::Parser {
        PathBufValueParser::new().map(Self::File as fn(PathBuf) -> Self)
    }
}
