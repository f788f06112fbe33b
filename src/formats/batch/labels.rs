//! What a job is called outside corun: the tag before its lines, and the path of its results.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

use super::builder::printable;
use super::lookalikes::Doubt;
use super::placeholder::Syntax;
use super::quoting::Quoting;
use super::spec::{JobSpec, Run};
use super::template::{CORES_MARK, Template, VALUE_MARK, Value, Values};
use crate::formats::InputError;
use crate::model::Cores;

/// The limits of Linux on a file's name and on a path, less room for the names of the results.
const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4080;

/// The texts of `--tagstring` and `--results`, with their placeholders.
#[derive(Clone, Debug, Default)]
pub struct LabelTexts {
    pub tag: Option<Vec<u8>>,
    pub results: Option<Vec<u8>>,
}

impl LabelTexts {
    pub(super) fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.tag.iter().chain(&self.results).map(Vec::as_slice)
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Labels {
    tag: Option<Template>,
    results: Option<Template>,
    /// The names of the jobs' named values.
    names: Box<[String]>,
}

/// Where a job's standard output, standard error and number are saved.
#[derive(Debug, PartialEq)]
pub struct ResultFiles {
    pub standard: PathBuf,
    pub error: PathBuf,
    pub sequence: PathBuf,
}

/// A job with the values that one of its attempts has for `{cores}`, `{gpus}` and the like.
pub struct Instance {
    spec: JobSpec,
    cores: String,
}

impl Labels {
    /// `None` if there are no texts. An error is a placeholder that corun refuses.
    pub fn parse(texts: &LabelTexts, syntax: Syntax) -> Result<Option<Box<Self>>, Doubt> {
        let syntax = Syntax { arguments: true, ..syntax };
        let parse = |text: &Option<Vec<u8>>| {
            text.as_ref().map(|text| Template::text(text, syntax)).transpose()
        };
        let (tag, results) = (parse(&texts.tag)?, parse(&texts.results)?);
        let is_wanted = tag.is_some() || results.is_some();
        Ok(is_wanted.then(|| Box::new(Self { tag, results, names: syntax.names.into() })))
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.tag.iter().chain(&self.results)
    }
}

impl JobSpec {
    pub fn has_labels(&self) -> bool {
        self.recipe.labels.is_some()
    }

    /// `variable` looks in the environment of the attempt, which has the value of each placeholder.
    pub fn instance(&self, width: Cores, variable: impl Fn(&str) -> Option<OsString>) -> Instance {
        let settings = self.recipe.placeholders.iter();
        let settings = settings.filter_map(|it| Some((it.clone(), variable(&it.variable())?)));
        Instance { spec: self.with(settings.collect()), cores: width.to_string() }
    }

    /// The folder that the results of all jobs are in. It is empty for the current one.
    pub fn results_folder(&self) -> Option<PathBuf> {
        let outline = self.recipe.labels.as_ref()?.results.as_ref()?.outline();
        Some(path(&outline[..fixed_folder_length(&outline).unwrap_or(outline.len())]))
    }

    pub(super) fn check_labels(&self) -> Result<(), InputError> {
        let Some(labels) = &self.recipe.labels else { return Ok(()) };
        let values = self.label_values();
        let checked = labels.templates().try_for_each(|template| template.check(&values));
        checked.map_err(|(problem, remedy)| self.origin.error(problem, remedy))?;
        self.instance(Cores::ONE, |_| None).result_files().map(drop)
    }

    /// A job that has no arguments has its name in their place, as a command has in GNU parallel.
    fn label_values(&self) -> Values {
        let mut values = self.values.clone();
        if values.arguments.is_empty() {
            values.arguments = [self.name.as_bytes().into()].into();
        }
        values
    }
}

impl Instance {
    /// Its `{#}`.
    pub fn sequence(&self) -> usize {
        self.spec.values.sequence
    }

    pub fn arguments(&self) -> Vec<Value> {
        self.spec.label_values().arguments.to_vec()
    }

    /// Its arguments as the columns of a table, each with the name that a header gives it. Those of a
    /// group are one column, since groups differ in size.
    pub fn columns(&self) -> Vec<(Option<&str>, Value)> {
        let (recipe, arguments) = (&self.spec.recipe, self.arguments());
        if recipe.is_grouped {
            return vec![(None, arguments.join(&b' ').into())];
        }
        let names = (0..).map(|index| recipe.columns.get(index).map(String::as_str));
        names.zip(arguments).collect()
    }

    /// Shell code that does what the attempt did.
    pub fn command(&self) -> Vec<u8> {
        let fill = |template: &Template| template.fill(&self.spec.values, self.cores.as_bytes());
        let quote = |word: &Template| {
            let mut quoted = Vec::new();
            Quoting::Bare.write(&fill(word), &mut quoted);
            quoted
        };
        match self.spec.run.as_deref() {
            Some(Run::Code(code)) => fill(code),
            Some(Run::Words(words)) => Vec::from_iter(words.iter().map(quote)).join(&b' '),
            None => self.spec.display().replace("{cores}", &self.cores).into_bytes(),
        }
    }

    /// The user's own text may hold tabs and colours, but a terminal obeys nothing in a value.
    pub fn tag(&self) -> Option<Vec<u8>> {
        let template = self.spec.recipe.labels.as_ref()?.tag.as_ref()?;
        let escape = |value: &Value| Value::from(printable(value).as_bytes());
        let mut values = self.spec.label_values();
        values.arguments = values.arguments.iter().map(escape).collect();
        values.named = values.named.iter().map(escape).collect();
        Some(template.fill(&values, self.cores.as_bytes()))
    }

    /// `None` if its results get no files of their own.
    pub fn result_files(&self) -> Result<Option<ResultFiles>, InputError> {
        let Some(Labels { results: Some(template), names, .. }) =
            self.spec.recipe.labels.as_deref()
        else {
            return Ok(None);
        };
        let mut stem = template.fill(&self.spec.label_values(), self.cores.as_bytes());
        let refuse = |problem: &str, stem: &[u8], remedy: &str| {
            let shown = console::truncate_str(&printable(stem), 100, "…").into_owned();
            Err(self.spec.origin.error(format!("--results: {shown} {problem}"), remedy))
        };
        match fixed_folder_length(&template.outline()) {
            None => stem.extend(self.subfolders(names, &self.spec.recipe.columns)),
            Some(length) if !stays_inside(&stem, length) => {
                let remedy = "use {/} or {#} in place of {}, or give a folder with no placeholder";
                return refuse("is not a file inside the folder of results", &stem, remedy);
            }
            Some(_) => {}
        }
        let endings: [&[u8]; 3] = match stem.ends_with(b"/") {
            true => [b"stdout", b"stderr", b"seq"],
            false => [b"", b".err", b".seq"],
        };
        let [standard, error, sequence] = endings.map(|ending| path(&[&stem, ending].concat()));
        if stem.len() > LONGEST_PATH || error.iter().any(|name| name.len() > LONGEST_NAME) {
            return refuse("is too long a path", &stem, "number the results, as in 'out/{#}/'");
        }
        Ok(Some(ResultFiles { standard, error, sequence }))
    }

    /// `/1/ARGUMENT/2/ARGUMENT/` or a header's names in their order, and then the named values, which a job's name has already.
    fn subfolders(&self, names: &[String], columns: &[String]) -> Vec<u8> {
        let Values { arguments, named, .. } = &self.spec.values;
        let column = |index: usize| columns.get(index).cloned().unwrap_or((index + 1).to_string());
        let mut pairs = Vec::from_iter((0..).map(column).zip(self.arguments()));
        pairs[..columns.len().min(arguments.len())].sort();
        if !arguments.is_empty() {
            pairs.extend(names.iter().cloned().zip(named.iter().cloned()));
        }
        let mut text = b"/".to_vec();
        for part in pairs.iter().flat_map(|(name, value)| [name.as_bytes(), &value[..]]) {
            text.extend(folder_name(part));
            text.push(b'/');
        }
        text
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsString::from_vec(bytes.to_vec()).into()
}

/// How much of an outline is whole folders before its first placeholder. `None` if it has none.
fn fixed_folder_length(outline: &[u8]) -> Option<usize> {
    let first = outline.iter().position(|byte| *byte == VALUE_MARK || CORES_MARK.contains(byte))?;
    Some(outline[..first].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

/// Whether `stem` names something below the folder that its first `length` bytes name.
fn stays_inside(stem: &[u8], length: usize) -> bool {
    let mut names = stem[length..].split(|&byte| byte == b'/');
    let is_absolute = length == 0 && stem.starts_with(b"/");
    let is_named = length < stem.len() && names.clone().next_back() != Some(b".");
    is_named && !is_absolute && names.all(|name| name != b"..")
}

/// A value as the name of one folder, with GNU parallel's escapes. It has none for the names that
/// lead elsewhere, and cuts long names so that they may collide.
fn folder_name(value: &[u8]) -> Vec<u8> {
    let mut name = Vec::from_iter(matches!(value, b"" | b"." | b"..").then_some(b'\\'));
    for &byte in value {
        match byte {
            b'\\' => name.extend(br"\\"),
            b'\t' => name.extend(br"\t"),
            b'/' => name.extend(br"\_"),
            _ => name.push(byte),
        }
    }
    if name.len() > LONGEST_NAME {
        let hash = format!("-{:016x}", xxh3_64(value));
        name.truncate(LONGEST_NAME - hash.len());
        name.extend(hash.bytes());
    }
    name
}
