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

/// `grep -q` asks a question, and what its writer ends with changes nothing about the answer.
const AFTER_ANY: &str = " ); exit 0 )";

/// Whether `code` sees to its pipelines itself.
fn has_own_handling(code: &[u8]) -> bool {
    ["o pipefail", "$PIPESTATUS", "{PIPESTATUS"].iter().any(|word| contains(code, word))
}

/// `None` if `code` is to run as it is.
pub fn forgive_early_readers(code: &[u8]) -> Option<Vec<u8>> {
    if !code.contains(&b'|') || has_own_handling(code) {
        return None;
    }
    let parsed = Parsed::of(code);
    let mut insertions = Vec::new();
    for pipeline in &parsed.pipelines {
        for (place, stage) in pipeline.stages[..pipeline.stages.len() - 1].iter().enumerate() {
            if let Some(after) = closing(code, stage, &pipeline.stages[place + 1..]) {
                insertions.extend([(stage.extent.start, BEFORE), (stage.extent.end, after)]);
            }
        }
    }
    (parsed.is_whole && !insertions.is_empty()).then(|| insert(code, insertions))
}

/// Whether `pipefail` can fail `code` where a plain shell would not.
pub fn is_affected(code: &[u8]) -> bool {
    !has_own_handling(code)
        && Parsed::of(code).pipelines.iter().any(|pipeline| pipeline.stages.len() > 1)
}

/// `None` for a stage that reports on the shell itself, and would say something else in a subshell.
fn closing(code: &[u8], stage: &Stage, readers: &[Stage]) -> Option<&'static str> {
    let own = &code[stage.extent.clone()];
    let reads_status = contains(own, "$?") || contains(own, "${?}");
    if reads_status || matches!(names(own).next(), Some(b"jobs" | b"trap")) {
        return None;
    }
    let runs = |stage: &Stage, is_sought: fn(Call) -> bool| {
        let script = Script::split(&code[stage.extent.clone()]);
        stage.is_simple && script.commands.first().map(Call::of).is_some_and(is_sought)
    };
    if readers.last().is_some_and(|last| runs(last, is_quiet_grep)) {
        return Some(AFTER_ANY);
    }
    // Before `head`, any program may be one that reports the closed pipe, as `tar` does.
    let has_head = readers.iter().any(|reader| runs(reader, |call| call.name() == "head"));
    Some(if has_head || runs(stage, is_catcher) { AFTER_CATCHER } else { AFTER })
}

fn is_catcher(call: Call) -> bool {
    is_among(call.unversioned_name(), CATCHERS) || call.name().ends_with(".py")
}

fn is_quiet_grep(call: Call) -> bool {
    let is_quiet = |word: &Vec<u8>| match &word[..] {
        [b'-', b'-', long @ ..] => matches!(long, b"quiet" | b"silent"),
        [b'-', letters @ ..] => letters.iter().take_while(|&&it| it != b'e').any(|&it| it == b'q'),
        _ => false,
    };
    is_among(call.name(), "grep egrep fgrep rg") && call.arguments.iter().any(is_quiet)
}
