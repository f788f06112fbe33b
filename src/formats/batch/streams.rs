//! Keeps a job that opens its own output by name from erasing its log.
//!
//! A job's streams are files, so `echo x > /dev/stdout` would truncate all that it wrote before. A
//! pipe cannot be truncated, so such a job gets one for each stream.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::shell::contains;

const NAMES: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/fd/1", "/fd/2"];
const THROUGH_PIPES: &str = r#"{ "$@" 2>&1 >&3 3>&- | cat >&2; } 3>&1 | cat"#;

pub fn guard_logs(arguments: Vec<OsString>) -> Vec<OsString> {
    let words = || arguments.iter().map(|word| word.as_bytes());
    let names_a_stream = words().any(|word| NAMES.iter().any(|name| contains(word, name)));
    if !names_a_stream || words().any(has_background_job) {
        return arguments;
    }
    let wrapper = ["bash", "-o", "pipefail", "-c", THROUGH_PIPES, "corun"];
    wrapper.into_iter().map(OsString::from).chain(arguments).collect()
}

/// A process that is left in the background would hold the pipes, and the job would never end.
fn has_background_job(code: &[u8]) -> bool {
    let is_lone = |at: usize| {
        !matches!(code[..at].last(), Some(b'&' | b'<' | b'>' | b'|'))
            && !matches!(code.get(at + 1), Some(b'&' | b'>'))
    };
    (0..code.len()).any(|at| code[at] == b'&' && is_lone(at))
}
