//! Each command's page: its answer, and the charts that apply.

mod matching;
mod plan;
mod profile;
mod run;
mod simulation;

pub use self::matching::matching;
pub use self::plan::plan;
pub use self::profile::profile;
pub use self::run::run;
pub use self::simulation::simulation;

/// Pages get passed around, so a file is named without its folder.
fn subject(command: &str, source: &str) -> String {
    let is_file = !source.contains(['{', ' ', '<', '>', '|', ';']);
    let source = source.rsplit('/').next().filter(|_| is_file).unwrap_or(source);
    format!("corun {command} · {}", super::text::clip(source, 120))
}
