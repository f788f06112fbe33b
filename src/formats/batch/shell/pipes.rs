//! Makes `pipefail` pass over a writer that was stopped only because its reader had seen enough.
//!
//! With `pipefail`, `false | gzip` fails, which is wanted, and so does `gzip -dc x | head`, which is
//! not. No option of bash tells the two apart, and a pipeline's status steers `&&` and `if` long
//! before the job ends. So each stage but the last gets a subshell that turns death by `SIGPIPE`
//! into success. It lifts `set -e` for itself and restores it for the stage. `||` would turn that
//! option off inside the stage, and a trap would make the subshell seem to handle a checkpoint's signal.

use super::{Parsed, Stage, contains, insert, names};
use crate::formats::batch::call::{Call, is_among};
use crate::formats::batch::script::Script;

const BEFORE: &str = "( _corun=$-; set +e; ( [[ $_corun != *e* ]] || set -e; ";
const AFTER: &str = " ); _corun=$?; [[ $_corun = 141 ]] || exit $_corun )";
/// The subshell still holds the pipe open, so its reader has met no end of file. `read -t 0` on the
/// writing end thus succeeds only if the reader has left of its own accord.
const AFTER_CATCHER: &str = " ); _corun=$?; [[ $_corun = 141 ]] || read -t 0 <&1 || exit $_corun )";

/// These do not die of `SIGPIPE`, but report the closed pipe as an error of their own.
const CATCHERS: &str = "python pypy node Rscript julia xargs";

/// Code that names either of these sees to its pipelines itself.
const OWN_HANDLING: [&str; 2] = ["pipefail", "PIPESTATUS"];

/// `None` if `code` is to run as it is.
pub fn forgive_early_readers(code: &[u8]) -> Option<Vec<u8>> {
    if !code.contains(&b'|') || OWN_HANDLING.iter().any(|word| contains(code, word)) {
        return None;
    }
    let parsed = Parsed::of(code);
    let mut insertions = Vec::new();
    for pipeline in &parsed.pipelines {
        for stage in &pipeline.stages[..pipeline.stages.len() - 1] {
            if let Some(after) = closing(code, stage) {
                insertions.extend([(stage.extent.start, BEFORE), (stage.extent.end, after)]);
            }
        }
    }
    (parsed.is_whole && !insertions.is_empty()).then(|| insert(code, insertions))
}

/// `None` for a stage that reports on the shell itself, and would say something else in a subshell.
fn closing(code: &[u8], stage: &Stage) -> Option<&'static str> {
    let code = &code[stage.extent.clone()];
    let reads_status = contains(code, "$?") || contains(code, "${?}");
    if reads_status || matches!(names(code).next(), Some(b"jobs" | b"trap")) {
        return None;
    }
    let script = Script::split(code);
    let catches =
        |call: Call| is_among(call.unversioned_name(), CATCHERS) || call.name().ends_with(".py");
    let is_catcher = stage.is_simple && script.commands.first().map(Call::of).is_some_and(catches);
    Some(if is_catcher { AFTER_CATCHER } else { AFTER })
}
