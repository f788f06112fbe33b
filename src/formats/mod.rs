//! The files and arguments that users write.

pub mod batch;
pub mod cluster;
mod error;
pub mod hosts;
pub mod log;
pub mod mapping;
pub mod outages;
pub mod pattern;
pub mod progress;
pub mod quantity;
pub mod schedule;
pub mod table;
mod text;
mod toml_file;
pub mod workload;

pub use error::{InputError, Origin, closest, file_remedy, file_remedy_from_text};
