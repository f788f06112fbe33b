//! The files that a job writes, as far as its `outputs` and its `>` redirections show them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::call::{Call, is_among};
use super::script::Script;
use super::shell::Parsed;
use super::spec::JobSpec;
use super::template::CORES_MARK;
use crate::model::{Cores, Fingerprint};

impl JobSpec {
    /// A hash for each. Journals hold these, so they must never change.
    pub fn written_files(&self) -> Vec<Fingerprint> {
        let outputs = self.outputs(Cores::ONE).into_iter().map(|pattern| pattern.fingerprint());
        outputs.chain(self.redirections().into_iter().map(|(hash, _)| hash)).collect()
    }

    /// The files that its code overwrites, each with a hash of where it is. Those whose place only the
    /// shell knows are left out.
    pub(super) fn redirections(&self) -> Vec<(Fingerprint, Vec<u8>)> {
        let Some(code) = self.marked_code().filter(|code| code.contains(&b'>')) else {
            return Vec::new();
        };
        let is_literal = |path: &[u8]| !path.iter().any(|byte| b"$`*?(".contains(byte));
        let script = Script::split(&code);
        let moves =
            script.commands.iter().map(Call::of).filter(|call| is_among(call.name(), "cd pushd"));
        let moves = Vec::from_iter(moves.flat_map(|call| call.arguments));
        let mut folder =
            self.folder(CORES_MARK).unwrap_or_else(|| self.surroundings.folder.clone());
        folder.extend(moves.iter().map(|step| OsStr::from_bytes(step)));
        let target = |extent| {
            let path = Script::split(&code[extent]).commands.pop()?.words.pop()?;
            let is_known = is_literal(&path)
                && !path.starts_with(b"/dev/")
                && !path.starts_with(b"/proc/")
                && (path.starts_with(b"/") || moves.iter().all(|folder| is_literal(folder)));
            is_known.then(|| (hash(&folder.join(OsStr::from_bytes(&path))), path))
        };
        Parsed::of(&code).overwritten.into_iter().filter_map(target).collect()
    }
}

fn hash(path: &Path) -> Fingerprint {
    Fingerprint(xxh3_64(PathBuf::from_iter(path.components()).as_os_str().as_bytes()))
}
