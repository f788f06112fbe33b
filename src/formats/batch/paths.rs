//! The patterns of `inputs` and `outputs`: paths with placeholders and the shell's wildcards.
//!
//! Folders are walked here and not by `glob::glob`, which passes over names that are not UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use glob::{MatchOptions, Pattern};
use xxhash_rust::xxh3::xxh3_64;

use super::spec::JobSpec;
use super::surroundings::Surroundings;
use super::template::{Template, Value, Values};
use crate::model::{Cores, Fingerprint};

const WILDCARDS: &[u8] = b"*?[]";
/// Goes before a wildcard that came from a placeholder's value, and so stands for itself. No path can hold it.
const ESCAPE: u8 = 0;
/// No wildcard matches a leading dot. Unlike in a shell, there are no classes such as
/// `[[:digit:]]`, and a plain `[` is written `[[]`.
const AS_IN_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// One entry of `inputs` or `outputs`, with the job's values filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PathPattern {
    /// Where the job runs.
    folder: PathBuf,
    text: Vec<u8>,
}

/// Refuses text that is no pattern, whatever its placeholders come to.
pub fn check_pattern(text: &str) -> Result<String, String> {
    match Pattern::new(text) {
        _ if text.trim().is_empty() => Err("it is empty".to_owned()),
        Ok(_) => Ok(text.to_owned()),
        Err(error) => Err(format!("in `{text}`: {}; a plain `[` is written `[[]`", error.msg)),
    }
}

impl JobSpec {
    pub fn has_inputs(&self) -> bool {
        !self.recipe.inputs.is_empty()
    }

    /// The files that the job says it reads, when it runs on `width` cores.
    pub fn inputs(&self, width: Cores) -> Vec<PathPattern> {
        self.patterns(&self.recipe.inputs, width)
    }

    /// The files that the job says it writes, when it runs on `width` cores.
    pub fn outputs(&self, width: Cores) -> Vec<PathPattern> {
        self.patterns(&self.recipe.outputs, width)
    }

    fn patterns(&self, templates: &[Template], width: Cores) -> Vec<PathPattern> {
        if templates.is_empty() {
            return Vec::new();
        }
        let (cores, surroundings) = (width.to_string(), &self.surroundings);
        let folder = self.folder(cores.as_bytes()).unwrap_or_else(|| surroundings.folder.clone());
        let values = Values {
            named: self.values.named.iter().map(escape).collect(),
            arguments: self.values.arguments.iter().map(escape).collect(),
            ..self.values.clone()
        };
        let mut patterns = Vec::new();
        for template in templates {
            let mut add = |values: &Values| {
                let text = template.fill(values, cores.as_bytes());
                patterns.push(PathPattern::within(&folder, &text, surroundings));
            };
            match self.recipe.is_grouped && template.uses_of_all_arguments() > 0 {
                true => values.arguments.chunks(1).for_each(|argument| {
                    add(&Values { arguments: argument.into(), ..values.clone() })
                }),
                false => add(&values),
            }
        }
        patterns
    }
}

fn escape(value: &Value) -> Value {
    let escaped =
        |&byte: &u8| WILDCARDS.contains(&byte).then_some(ESCAPE).into_iter().chain([byte]);
    value.iter().flat_map(escaped).collect()
}

fn unescape(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(|&byte| byte != ESCAPE).collect()
}

impl PathPattern {
    /// One that is relative to the batch's folder.
    pub(super) fn new(text: &[u8], surroundings: &Surroundings) -> Self {
        Self::within(&surroundings.folder, text, surroundings)
    }

    fn within(folder: &Path, text: &[u8], surroundings: &Surroundings) -> Self {
        match text.strip_prefix(b"~/") {
            Some(rest) => Self { folder: surroundings.resolve(b"~"), text: rest.into() },
            None => Self { folder: folder.into(), text: text.into() },
        }
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprint(xxh3_64(&self.text))
    }

    /// The files and folders that it names and that exist, in order.
    pub fn matches(&self) -> Vec<PathBuf> {
        let start = if self.text.starts_with(b"/") { Path::new("/") } else { &self.folder };
        let mut paths = vec![start.to_owned()];
        for name in self.text.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            if name == b"**" {
                paths = with_subfolders(paths);
            } else if let Some(pattern) = wildcard_pattern(name) {
                let is_match = |path: &PathBuf| {
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    pattern.matches_with(&name, AS_IN_A_SHELL)
                };
                paths = paths.iter().flat_map(|folder| entries(folder)).filter(is_match).collect();
            } else {
                let name = unescape(name);
                paths.iter_mut().for_each(|path| path.push(OsStr::from_bytes(&name)));
            }
        }
        paths.retain(|path| if self.text.ends_with(b"/") { path.is_dir() } else { path.exists() });
        paths.sort_unstable();
        paths.dedup();
        paths
    }

    /// Its matches, with each folder replaced by all the files below it.
    pub fn files(&self) -> Vec<PathBuf> {
        let (mut folders, mut files): (Vec<_>, Vec<_>) =
            self.matches().into_iter().partition(|path| path.is_dir());
        // A pattern that ends in `**` matches folders inside folders, which are walked only once.
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        while let Some(folder) = folders.pop() {
            for path in entries(&folder) {
                if is_real_folder(&path) { &mut folders } else { &mut files }.push(path);
            }
        }
        files
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&unescape(&self.text)))
    }
}

/// `None` for a name without wildcards, which needs no search.
fn wildcard_pattern(name: &[u8]) -> Option<Pattern> {
    let (mut pattern, mut has_wildcard) = (Vec::new(), false);
    let mut bytes = name.iter().copied();
    while let Some(byte) = bytes.next() {
        if byte == ESCAPE {
            pattern.extend([b'[', bytes.next()?, b']']);
        } else {
            has_wildcard |= WILDCARDS.contains(&byte);
            pattern.push(byte);
        }
    }
    if has_wildcard { Pattern::new(&String::from_utf8_lossy(&pattern)).ok() } else { None }
}

/// As in a shell, a folder that cannot be read has no matches.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Links are not followed on the way down, since they may form a loop.
fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn with_subfolders(mut folders: Vec<PathBuf>) -> Vec<PathBuf> {
    let is_hidden =
        |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
    let mut next = 0;
    while let Some(inside) = folders.get(next).map(|folder| entries(folder)) {
        folders.extend(inside.filter(|path| !is_hidden(path) && is_real_folder(path)));
        next += 1;
    }
    folders
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn tree() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let script = "mkdir -p d/e .h; touch a.txt b.txt ab.csv .c.txt 'a[1].txt' a1.txt '*' \
                      d/f.txt d/e/g.txt d/.i .h/j.txt $'\\xff.txt'; ln -s .. d/e/loop";
        let mut bash = Command::new("bash");
        assert!(bash.args(["-ec", script]).current_dir(&root).status().unwrap().success());
        root
    }

    fn names(paths: Vec<PathBuf>, root: &Path) -> Vec<PathBuf> {
        let mut names =
            Vec::from_iter(paths.iter().map(|path| path.strip_prefix(root).unwrap().to_owned()));
        names.sort_unstable();
        names
    }

    #[test]
    fn patterns_match_what_they_match_in_bash() {
        let root = tree();
        let texts = "a.txt none *.txt a?.* [ab].txt [!a].txt */*.txt **/*.txt d/**/g.* .*.txt */ d";
        for text in texts.split(' ') {
            let script = format!("for path in {text}; do [ -e \"$path\" ] && echo \"$path\"; done");
            let mut bash = Command::new("bash");
            bash.args(["-O", "globstar", "-c", &script]).env("LC_ALL", "C").current_dir(&root);
            let printed = bash.output().unwrap().stdout;
            let lines = printed.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
            let mut expected = Vec::from_iter(lines.map(|line| Path::new(OsStr::from_bytes(line))));
            // bash looks one step into a link.
            expected.retain(|path| !path.starts_with("d/e/loop"));
            expected.sort_unstable();
            let pattern = PathPattern { folder: root.path().into(), text: text.into() };
            assert_eq!(names(pattern.matches(), root.path()), expected, "{text}");
        }
    }

    #[test]
    fn a_value_is_never_a_wildcard() {
        let root = tree();
        for (value, rest, expected) in
            [("a[1]", ".txt", "a[1].txt"), ("a[1]", ".*", "a[1].txt"), ("*", "", "*")]
        {
            let text = [&escape(&value.as_bytes().into()), rest.as_bytes()].concat();
            let pattern = PathPattern { folder: root.path().into(), text };
            assert_eq!(names(pattern.matches(), root.path()), [Path::new(expected)]);
        }
    }

    #[test]
    fn a_folder_stands_for_all_files_below_it() {
        let root = tree();
        for text in ["d", "d/**"] {
            let pattern = PathPattern { folder: root.path().into(), text: text.into() };
            let expected = ["d/.i", "d/e/g.txt", "d/e/loop", "d/f.txt"].map(Path::new);
            assert_eq!(names(pattern.files(), root.path()), expected, "{text}");
        }
    }
}
