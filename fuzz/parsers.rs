//! Fuzzes the parser that `$PARSER` names. `fuzz/run` goes through them all.

#![no_main]

use std::sync::LazyLock;

use corun::fuzzing::{PARSERS, Parser};
use tempfile::TempDir;

static CHOSEN: LazyLock<(Parser, TempDir)> = LazyLock::new(|| {
    let name = std::env::var("PARSER").unwrap_or_default();
    let (_, parser) = PARSERS.into_iter().find(|(known, _)| *known == name).expect("set PARSER");
    (parser, TempDir::new().expect("there is a temporary folder"))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHOSEN.0(input, CHOSEN.1.path()));
