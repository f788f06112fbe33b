//! How a job is started: the side of it that the scheduler never sees.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::checkpoint::{CheckpointOrder, Etiquette};
use super::labels::Labels;
use super::parallelism::{Parallelism, WidthUnit};
use super::parts::Parts;
use super::placeholder::Setting;
use super::quoting::Quoting;
use super::script::Script;
use super::streams::guard_logs;
use super::surroundings::{Heritage, Surroundings};
use super::template::{CORES_MARK, Template, Values};
use super::{counts, shell, synthetic, variables};
use crate::formats::progress::ProgressPattern;
use crate::formats::{InputError, Origin};
use crate::model::{Bytes, Cores, Fingerprint, Needs, Structure, Widths};

/// A process to start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// The first is the program, which is looked up on `PATH`.
    pub arguments: Vec<OsString>,
    /// Absolute. `None` means the inherited folder.
    pub folder: Option<OsString>,
    /// Added to the inherited environment.
    pub environment: Vec<(OsString, OsString)>,
    /// What it inherits. `None` means what its agent has.
    pub heritage: Option<Arc<Heritage>>,
    /// It inherits none of the variables by which Slurm describes tasks, since `environment` has its own.
    pub has_own_tasks: bool,
    /// The file that is its standard input. Without one, that is empty.
    pub input: Option<OsString>,
    pub progress: Option<ProgressPattern>,
    /// Finds the number that its target has a ceiling on.
    pub gauge: Option<ProgressPattern>,
    pub checkpoint: Option<Box<CheckpointOrder>>,
}

impl Command {
    /// What the process will find in its environment.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let own = self.environment.iter().rfind(|(variable, _)| variable == name);
        own.map(|(_, value)| value.clone()).or_else(|| match &self.heritage {
            Some(heritage) => heritage.variables.get(OsStr::new(name)).cloned(),
            None => std::env::var_os(name),
        })
    }
}

#[derive(Clone, Debug)]
pub struct JobSpec {
    pub name: String,
    pub origin: Origin,
    pub(super) run: Option<Arc<Run<Template>>>,
    pub(super) recipe: Arc<Recipe>,
    pub(super) surroundings: Arc<Surroundings>,
    pub(super) values: Values,
    /// The job's widths were read off its command, and not stated.
    pub(super) width_is_inferred: bool,
}

/// What the jobs of one table or template share besides their command. Consecutive lines of a list
/// share one too, if theirs are equal.
#[derive(Debug, PartialEq)]
pub(super) struct Recipe {
    /// It takes the place of a command.
    pub synthetic: Option<Arc<Structure>>,
    pub owner: Option<Box<str>>,
    pub workdir: Option<Template>,
    pub inputs: Box<[Template]>,
    pub outputs: Box<[Template]>,
    pub labels: Option<Box<Labels>>,
    /// Sorted by name.
    pub environment: Box<[(String, Template)]>,
    pub progress: Option<ProgressPattern>,
    pub gauge: Option<ProgressPattern>,
    pub checkpoint: Option<Box<Etiquette<Template, Template>>>,
    pub placeholders: Box<[Setting]>,
    pub needs: Option<Box<Needs>>,
    pub is_distributed: bool,
    /// A job has the arguments of several rows.
    pub is_grouped: bool,
    /// What a header calls the arguments.
    pub columns: Box<[String]>,
    pub width_unit: Option<WidthUnit>,
    pub memory: Option<Bytes>,
    pub pipefail: bool,
}

#[derive(Clone, Debug)]
pub enum Run<Text> {
    /// For a shell to read.
    Code(Text),
    /// A program and its arguments.
    Words(Box<[Text]>),
}

impl<Text> Run<Text> {
    fn parts(&self) -> &[Text] {
        match self {
            Self::Code(code) => std::slice::from_ref(code),
            Self::Words(words) => words,
        }
    }
}

impl Run<Template> {
    pub(super) fn script(&self, fill: impl Fn(&Template) -> Vec<u8>) -> Script {
        match self {
            Self::Code(code) => Script::split(&fill(code)),
            Self::Words(words) => Script::of_words(words.iter().map(fill).collect()),
        }
    }
}

impl Recipe {
    /// The templates that starting a job with the command `run` fills in.
    pub fn templates<'all>(
        &'all self,
        run: Option<&'all Run<Template>>,
    ) -> impl Iterator<Item = &'all Template> {
        let run = run.into_iter().flat_map(Run::parts);
        run.chain(&self.workdir).chain(self.environment.iter().map(|(_, value)| value))
    }

    pub fn checkpoint_commands(&self) -> impl Iterator<Item = &Template> {
        self.checkpoint.iter().flat_map(|etiquette| etiquette.commands())
    }
}

impl JobSpec {
    pub(super) fn is_runnable(&self) -> bool {
        self.run.is_some() || self.structure().is_some()
    }

    fn script(&self, fill: impl Fn(&Template) -> Vec<u8>) -> Script {
        self.run.as_ref().map(|run| run.script(fill)).unwrap_or_default()
    }

    /// `None` if it says nothing of GPUs or resources.
    pub fn needs(&self) -> Option<&Needs> {
        self.recipe.needs.as_deref()
    }

    pub fn structure(&self) -> Option<&Structure> {
        self.recipe.synthetic.as_deref()
    }

    pub fn owner(&self) -> Option<&str> {
        self.recipe.owner.as_deref()
    }

    /// The same job, with what one attempt has for its placeholders.
    pub fn with(&self, settings: Vec<(Setting, OsString)>) -> Self {
        let settings =
            settings.into_iter().map(|(setting, value)| (setting, value.as_bytes().into()));
        Self {
            values: Values { settings: settings.collect(), ..self.values.clone() },
            ..self.clone()
        }
    }

    /// It starts processes through Slurm.
    pub fn is_distributed(&self) -> bool {
        self.recipe.is_distributed
    }

    pub fn takes_slot(&self) -> bool {
        self.recipe.placeholders.contains(&Setting::Slot)
    }

    pub fn takes_checkpoints(&self) -> bool {
        self.recipe.checkpoint.is_some()
    }

    /// Refuses a placeholder in a place where its value, which may be a path below `home`, cannot be quoted.
    pub(super) fn check_settings(&self, home: &Path) -> Result<(), InputError> {
        for setting in &self.recipe.placeholders {
            let is_path = matches!(setting, Setting::Checkpoint | Setting::Hostfile);
            let spec = self.with(Vec::from_iter(is_path.then(|| (setting.clone(), home.into()))));
            let mut templates =
                self.recipe.templates(self.run.as_deref()).chain(self.recipe.checkpoint_commands());
            let checked = templates.try_for_each(|template| template.check(&spec.values));
            let remedy = || format!("use \"${}\" there", setting.variable());
            checked.map_err(|(problem, _)| self.origin.error(problem, remedy()))?;
        }
        Ok(())
    }

    fn checkpoint_order(&self, cores: &[u8], home: &Path) -> Option<Box<CheckpointOrder>> {
        let fill = |template: &Template| OsString::from_vec(template.fill(&self.values, cores));
        let Ok(etiquette) = self.recipe.checkpoint.as_ref()?.convert::<_, _, Infallible>(
            |path| Ok(home.join(fill(path)).into()),
            |code| Ok(self.surroundings.shell_command(fill(code).into_vec(), self.recipe.pipefail)),
        );
        let folder = OsString::from_vec(self.values.setting(&Setting::Checkpoint)?.to_vec());
        Some(Box::new(CheckpointOrder { folder, etiquette, ignores_term: false }))
    }

    /// The process that runs this job on `width` cores. The batch must be runnable.
    pub fn command(&self, width: Cores) -> Command {
        let (environment, surroundings) = (&self.recipe.environment, &self.surroundings);
        let cores = width.to_string();
        let fill = |template: &Template| template.fill(&self.values, cores.as_bytes());
        let folder = self.folder(cores.as_bytes());
        let mut script = self.script(fill);
        let mut parallelism = self.parallelism(&self.marked_script());
        let words = script.commands.pop().map(|command| command.words).unwrap_or_default();
        let is_direct = || {
            let folder = folder.as_ref().unwrap_or(&surroundings.folder);
            script.plain
                && environment.iter().all(|(name, _)| name != "PATH")
                && words
                    .first()
                    .is_some_and(|program| surroundings.starts_directly(program, folder))
        };
        // A shell would update PWD, and some programs trust it.
        let mut own: Vec<_> = (folder.iter().map(|folder| ("PWD".into(), folder.into())))
            .chain(self.values.settings.iter().map(|(setting, value)| {
                (setting.variable().into(), OsString::from_vec(value.to_vec()))
            }))
            .chain(
                environment
                    .iter()
                    .map(|(name, value)| (name.into(), OsString::from_vec(fill(value)))),
            )
            .collect();
        own.extend(
            self.recipe.memory.map(|size| (variables::MEMORY.into(), size.0.to_string().into())),
        );
        let arguments = match self.run.as_deref() {
            None => {
                let words = self.synthetic_arguments(&cores).into_iter().map(OsString::from);
                [surroundings.corun.clone().into()].into_iter().chain(words).collect()
            }
            Some(Run::Code(_)) if !is_direct() => {
                let code = self.code(width, &mut parallelism, &own);
                if self.recipe.pipefail {
                    own.splice(0..0, surroundings.forgiving_functions(&code));
                }
                surroundings.shell_command(code, self.recipe.pipefail)
            }
            _ => words.into_iter().map(OsString::from_vec).collect(),
        };
        // A checkpoint's signal has to reach the job's own first process.
        let arguments = if self.takes_checkpoints() { arguments } else { guard_logs(arguments) };
        let checkpoint = self
            .checkpoint_order(cores.as_bytes(), folder.as_ref().unwrap_or(&surroundings.folder));
        let folder = folder.map(OsString::from);
        let environment = variables::for_job(width, &parallelism, own, surroundings);
        let (progress, gauge) = (self.recipe.progress.clone(), self.recipe.gauge.clone());
        let heritage = surroundings.heritage.clone();
        Command {
            arguments,
            folder,
            environment,
            heritage,
            has_own_tasks: false,
            input: None,
            progress,
            gauge,
            checkpoint,
        }
    }

    /// The shell code for `width` cores. Parts of it that count processes get threads of their own,
    /// and `parallelism` is left with the threads of the rest.
    fn code(
        &self,
        width: Cores,
        parallelism: &mut Parallelism,
        own: &[(OsString, OsString)],
    ) -> Vec<u8> {
        let mut code = self.marked_code().unwrap_or_default();
        if parallelism.counts_processes()
            && parallelism.leaves_threads_open()
            && let Some(parts) = Parts::of(&code, width, |script| self.parallelism(script))
        {
            code = parts.write(&code, |threads| {
                let wanted = variables::for_threads(threads, parallelism, own, &self.surroundings);
                let is_open = |name: &str| !shell::contains(&code, &format!("{name}="));
                let open = wanted.iter().filter(|(name, _)| is_open(name));
                String::from_iter(open.map(|(name, value)| [name, "=", value, " "].concat()))
            });
            *parallelism = parallelism.with_threads_of(parts.rest);
        }
        Vec::from_iter(code.split(|byte| CORES_MARK.contains(byte)))
            .join(width.to_string().as_bytes())
    }

    /// The command as a person would read it, with `{cores}` left in. Empty if there is none.
    pub fn display(&self) -> String {
        String::from_utf8_lossy(&self.command_line()).into_owned()
    }

    /// As [`Self::display`], with every byte as it is.
    pub fn command_line(&self) -> Vec<u8> {
        let text = match self.run.as_deref() {
            None if self.structure().is_some() => {
                format!("corun {}", self.synthetic_arguments("{cores}").join(" ")).into_bytes()
            }
            None => Vec::new(),
            Some(Run::Code(code)) => code.fill(&self.values, b"{cores}"),
            Some(Run::Words(words)) => {
                let mut text = Vec::new();
                for word in words {
                    Quoting::Bare.write(&word.fill(&self.values, b"{cores}"), &mut text);
                    text.push(b' ');
                }
                text
            }
        };
        text.trim_ascii().to_vec()
    }

    /// Empty for a job that is not synthetic.
    fn synthetic_arguments(&self, threads: &str) -> Vec<String> {
        let Some(structure) = self.structure() else { return Vec::new() };
        let mut words = synthetic::arguments(structure, threads);
        words.extend(self.recipe.progress.is_some().then(|| "--print-phases".to_owned()));
        words
    }

    pub(super) fn folder(&self, cores: &[u8]) -> Option<PathBuf> {
        let workdir = self.recipe.workdir.as_ref()?;
        Some(self.surroundings.resolve(&workdir.fill(&self.values, cores)))
    }

    /// The shell code with [`CORES_MARK`] for its width.
    pub(super) fn marked_code(&self) -> Option<Vec<u8>> {
        let Some(Run::Code(code)) = self.run.as_deref() else { return None };
        Some(code.fill(&self.values, CORES_MARK))
    }

    /// The command with [`CORES_MARK`] for its width.
    pub(super) fn marked_script(&self) -> Script {
        self.script(|template| template.fill(&self.values, CORES_MARK))
    }

    pub(super) fn parallelism(&self, marked_script: &Script) -> Parallelism {
        let environment = (self.recipe.environment.iter())
            .map(|(name, value)| (name.as_str(), value.fill(&self.values, CORES_MARK)));
        Parallelism::of(marked_script, &Vec::from_iter(environment), self.recipe.width_unit)
    }

    /// The most cores that the command seems to ask for by number.
    pub fn apparent_width(&self) -> Option<Cores> {
        let script = self.marked_script();
        self.parallelism(&script).literal.max(counts::likely_cores(&script))
    }

    /// Whether it has a pipeline that fails when any stage does, which its author may not expect.
    pub fn has_strict_pipeline(&self) -> bool {
        self.recipe.pipefail
            && self.surroundings.takes_pipefail()
            && self.marked_code().is_some_and(|code| shell::pipes::is_affected(&code))
    }

    /// Whether a job that may have `widths` inherits `name=value` where corun would give it other threads.
    pub(super) fn is_overruled_by(&self, name: &str, value: &OsStr, widths: &Widths) -> bool {
        let is_own = |name| self.recipe.environment.iter().any(|(own, _)| own == name);
        if self.run.is_none() || is_own(name) {
            return false;
        }
        let parallelism = self.parallelism(&self.marked_script());
        if name == variables::OPENMP && parallelism.sets_openmp {
            return false;
        }
        let ends = [Some(widths.narrowest()), widths.widest_within(Cores(u32::MAX))];
        let mut threads = ends.into_iter().filter_map(|width| parallelism.threads(width?));
        threads.any(|threads| value != threads.to_string().as_str())
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        let mut bytes = Vec::new();
        // Tags and lengths keep text from passing for that of the next field.
        let mut add = |tag: u8, field: &[u8]| {
            bytes.push(tag);
            bytes.extend((field.len() as u64).to_le_bytes());
            bytes.extend(field);
        };
        let fill = |template: &Template| template.fill(&self.values, CORES_MARK);
        add(b'n', self.name.as_bytes());
        for part in self.run.iter().flat_map(|run| run.parts()) {
            add(b'r', &fill(part));
        }
        if let Some(structure) = self.structure() {
            add(b's', synthetic::arguments(structure, "").join(" ").as_bytes());
        }
        if let Some(workdir) = &self.recipe.workdir {
            add(b'w', &fill(workdir));
        }
        for (name, value) in &self.recipe.environment {
            add(b'k', name.as_bytes());
            add(b'v', &fill(value));
        }
        Fingerprint(xxh3_64(&bytes))
    }
}
