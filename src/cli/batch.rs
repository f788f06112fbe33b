//! The arguments that say which jobs to run.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::arguments::ArgumentFlags;
use super::foreign::ForeignFlag;
use super::usage::{missing_separator_warning, refuse_missing_separator, script_warning};
use super::{Input, Listener};
use crate::formats::batch::{
    ArgumentRules, Axis, Batch, Blocks, Feed, Form, Request, Settings, StatedJob, Stream,
    Surroundings, Texts, WidthUnit, check_pattern, is_list, is_separator, parse_gpus,
};
use crate::formats::progress::ProgressPattern;
use crate::formats::quantity::{parse_bytes, parse_priority, parse_seconds, parse_widths};
use crate::linux::machine::find_program;
use crate::model::{Bytes, Cores, Gpus, Job, Resource, Seconds, Widths};
use crate::report::words;
use crate::scheduler::Slots;
use crate::store::queue::{QueueId, Submission};

pub const HEADING: &str = "Jobs (a job file's own keys take precedence)";

#[derive(clap::Args)]
pub struct BatchArguments {
    /// A job file (.toml), a file of commands, `-`, or 'COMMAND {}' ::: ARGUMENTS
    #[arg(value_name = "JOBS", allow_negative_numbers = true)]
    words: Vec<OsString>,
    /// Jobs from a caller of the library, in place of the words.
    #[arg(skip)]
    values: Option<Arc<[StatedJob]>>,
    /// Only `submit` has flags for these two.
    #[arg(skip)]
    pub name: Option<String>,
    #[arg(skip)]
    pub is_build_step: bool,
    /// Only `run` has flags for them.
    #[arg(skip)]
    pub labels: crate::formats::batch::LabelTexts,
    /// Cores for each job: 4, 1..8 or 1,2,4 [default: corun chooses]
    #[arg(long, value_parser = parse_widths, help_heading = HEADING)]
    cores: Option<Widths>,
    /// What a job runs on each of its cores: threads, processes or ranks [default: from the command]
    #[arg(long, value_name = "KIND", help_heading = HEADING)]
    parallelism: Option<WidthUnit>,
    /// Memory that each job needs, such as 4G
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = HEADING)]
    memory: Option<Bytes>,
    /// GPUs for each job, such as 1 or 0.5, named in CUDA_VISIBLE_DEVICES and {gpus}
    #[arg(long, value_name = "N", value_parser = parse_gpus, help_heading = HEADING)]
    gpus: Option<Gpus>,
    /// Declare a resource by its count, as in licence=3, or by a list with a comma, as in port=8001,8002
    #[arg(long, value_name = "NAME=N", value_parser = parse_pair, help_heading = HEADING)]
    resource: Vec<(String, String)>,
    /// Each job holds one of a resource while it runs, or N of it; {NAME} says which
    #[arg(long, value_name = "NAME[=N]", help_heading = HEADING)]
    needs: Vec<String>,
    /// Jobs with a higher priority go sooner [default: 0]
    #[arg(long, value_name = "N", value_parser = parse_priority, allow_negative_numbers = true, help_heading = HEADING)]
    priority: Option<i32>,
    /// Start a failed job again, up to N times
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1_000_000), help_heading = HEADING)]
    retries: Option<u32>,
    /// End a job after this long, such as 90s or 1h30m
    #[arg(long, value_name = "TIME", value_parser = parse_seconds, help_heading = HEADING)]
    timeout: Option<Seconds>,
    /// Set a variable for each job
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair, help_heading = HEADING)]
    env: Vec<(String, String)>,
    /// Run each job in this folder, which may have placeholders
    #[arg(long, alias = "wd", value_name = "FOLDER", help_heading = HEADING)]
    workdir: Option<String>,
    /// Files that each job reads, such as '{}' or 'data/*.csv'; --resume runs it again if they change
    #[arg(long, value_name = "PATTERN", value_parser = check_pattern, help_heading = HEADING)]
    inputs: Vec<String>,
    /// Files that each job writes, such as '{}.gz'; --resume runs it again if one is missing
    #[arg(long, value_name = "PATTERN", value_parser = check_pattern, help_heading = HEADING)]
    outputs: Vec<String>,
    /// Run each job N times, numbered by {copy}
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = HEADING)]
    copies: Option<u32>,
    /// Run each job once for each value, given as {NAME}
    #[arg(long, value_name = "NAME=A,B,C", value_parser = parse_pair, help_heading = HEADING)]
    sweep: Vec<(String, String)>,
    /// The name under which the jobs are learned [default: from the command]
    #[arg(long, value_name = "NAME", value_parser = parse_filled, help_heading = HEADING)]
    app: Option<String>,
    /// A regular expression for the lines of output that show progress, such as 'step (\d+)'
    #[arg(long, value_name = "REGEX", value_parser = ProgressPattern::parse, help_heading = HEADING)]
    progress_pattern: Option<ProgressPattern>,
    /// Start the job named JOB only once PREREQUISITE has succeeded
    #[arg(long, value_name = "JOB=PREREQUISITE", help_heading = HEADING)]
    after: Vec<String>,
    /// Run every command under this shell [default: bash, where one is needed]
    #[arg(long, value_parser = parse_filled, help_heading = HEADING)]
    shell: Option<String>,
    /// Judge a pipeline by its last command alone, so that `false | gzip` succeeds
    #[arg(long, help_heading = HEADING)]
    no_pipefail: bool,
    #[command(flatten)]
    arguments: ArgumentFlags,
    #[command(flatten)]
    foreign: ForeignFlag,
}

/// For commands that take no flags about jobs.
pub fn load_job_file(jobs: &Input<StatedJob>, listener: &mut Listener<'_>) -> Result<Batch> {
    let surroundings = Surroundings::current(None).context("cannot find the current folder")?;
    let (defaults, rules) = Default::default();
    let request = Request { defaults, rules, after: &[], surroundings: surroundings.into() };
    let batch = match jobs {
        Input::File(path) => request.load_words(&[path.into()])?,
        Input::Values(jobs) => request.load_values(jobs)?,
    };
    listener.warn_all(&batch.warnings);
    Ok(batch)
}

impl BatchArguments {
    /// The words, any of which may name a file.
    pub fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.words.iter().chain(&self.arguments.arg_file).map(Path::new)
    }

    pub fn supply(&mut self, jobs: &Input<StatedJob>) {
        match jobs {
            Input::File(path) => self.words = vec![path.into()],
            Input::Values(jobs) => self.values = Some(jobs.clone()),
        }
    }

    pub fn is_piped(&self) -> bool {
        self.arguments.pipe
    }

    /// The parser takes a leading `-0` for a negative number, and so for one of the words.
    pub fn has_bare_null(&self) -> bool {
        self.words.first().is_some_and(|word| word == "-0")
    }

    fn words(&self) -> &[OsString] {
        &self.words[self.has_bare_null().into()..]
    }

    pub fn load(&self, listener: &mut Listener<'_>) -> Result<Batch> {
        Ok(self.load_or_stream(false, None, listener)?.0)
    }

    /// If it `may_stream`, this gives the jobs that a pipe has by now, and the feed of the others.
    pub fn load_or_stream(
        &self,
        may_stream: bool,
        slots: Option<Slots>,
        listener: &mut Listener<'_>,
    ) -> Result<(Batch, Option<Box<dyn Feed>>)> {
        self.check_words(may_stream, false)?;
        let surroundings =
            Surroundings::current(self.shell.clone()).context("cannot find the current folder")?;
        let request = self.request(surroundings, &[], expected_slots(slots))?;
        if request.rules.files.is_empty() && !self.is_piped() {
            refuse_missing_separator(self.words())?;
        }
        let (batch, stream): (_, Option<Box<dyn Feed>>) =
            match (&self.values, self.arguments.cutting()?) {
                (Some(jobs), _) => {
                    (Request { after: &self.after, ..request }.load_values(jobs)?, None)
                }
                (None, Some(cutting)) => {
                    let (blocks, batch) = Blocks::open(request, self.words(), cutting)?;
                    (batch, Some(Box::new(blocks)))
                }
                (None, None) => match Form::of_batch(self.words(), &request.rules)? {
                    // A name in `--after` may be on any line.
                    form if may_stream
                        && self.after.is_empty()
                        && Stream::suits(&form, &request) =>
                    {
                        let (stream, batch) = Stream::open(request, form)?;
                        (batch, (!stream.has_ended()).then(|| Box::new(stream) as _))
                    }
                    form => {
                        let request = Request { after: &self.after, ..request };
                        (request.load(&form, &Texts::default(), None)?, None)
                    }
                },
            };
        if let [word] = &self.words[..]
            && batch.jobs.len() > 1
            && batch.source.as_str() != word
        {
            listener.warn_all(script_warning(word.as_ref(), "run 'bash {}' ::: FILE"));
        }
        if batch.jobs.len() == 0 && stream.is_none() {
            listener.warn_all(missing_separator_warning(self.words()));
        }
        listener.warn_all(&batch.warnings);
        warn_of_inherited_threads(&batch, listener);
        self.warn_of_unused_resource(&batch, listener);
        Ok((batch, stream))
    }

    /// It limits nothing, so its name is misspelt or `--needs` was forgotten.
    fn warn_of_unused_resource(&self, batch: &Batch, listener: &mut Listener<'_>) {
        let needed = || batch.jobs.values().filter_map(Job::needs).flat_map(|it| &it.resources);
        let is_unused = |name: &&String| needed().all(|(resource, _)| *resource.name != **name);
        let unused = self.resource.iter().map(|(name, _)| name).find(is_unused);
        if let Some(name) = unused
            && batch.jobs.len() > 0
        {
            listener.warn(format!(
                "--resource: no job needs `{name}`\n  \
                 help: add --needs {name}, or spell it as the job file does"
            ));
        }
    }

    /// What a queue is to make its jobs of. See [`Form::of_submission`] for `may_read`.
    pub fn form_to_submit(&self, may_read: bool) -> Result<Form> {
        self.check_submitted_words()?;
        Ok(Form::of_submission(self.words(), &self.rules(1)?, may_read)?)
    }

    /// The jobs of a submission whose flags these are, and the ids that they come after.
    pub fn load_submitted(
        &self,
        submission: &Submission,
        resources: &[Arc<Resource>],
        listener: &mut Listener<'_>,
    ) -> Result<(Batch, Vec<QueueId>)> {
        let (pairs, lists): (Vec<String>, _) =
            self.after.iter().cloned().partition(|it| it.contains('='));
        let id = |text: &str| {
            let id = text.parse().map(QueueId);
            id.map_err(|_| anyhow!("--after: {text:?} is not an id of the queue\n  help: give what `corun submit` printed"))
        };
        let ids = lists
            .iter()
            .flat_map(|list| list.trim().split([',', ' ', '\n']))
            .map(id)
            .collect::<Result<_>>()?;
        let surroundings = Surroundings::inherited(submission.heritage.clone(), self.shell.clone());
        let request =
            Request { after: &pairs, ..self.request(surroundings, resources, submission.slots)? };
        let batch = request.load(&submission.form, &submission.texts, None)?;
        listener.warn_all(&batch.warnings);
        warn_of_inherited_threads(&batch, listener);
        Ok((batch, ids))
    }

    fn rules(&self, slots: usize) -> Result<ArgumentRules> {
        self.arguments.rules(slots, self.has_bare_null())
    }

    pub fn check_submitted_words(&self) -> Result<()> {
        self.check_words(false, true)
    }

    fn check_words(&self, may_stream: bool, is_submitted: bool) -> Result<()> {
        self.foreign.refuse()?;
        ensure!(
            may_stream || !self.is_piped(),
            "--pipe keeps no copy of its input, so it works only for a plain `corun run`\n  \
             help: leave out --resume, --only and --reuse-widths, or cut the input into files with `split`"
        );
        let takes_command = is_submitted || self.is_piped() || self.rules(1)?.are_given();
        check_command_is_whole(
            self.words(),
            &Vec::from_iter(env::args_os().skip(1)),
            takes_command,
        )?;
        self.shell.as_deref().map_or(Ok(()), check_shell_exists)
    }

    fn request(
        &self,
        surroundings: Surroundings,
        resources: &[Arc<Resource>],
        slots: usize,
    ) -> Result<Request<'static>> {
        Ok(Request {
            defaults: self.defaults(resources)?,
            rules: self.rules(slots)?,
            after: &[],
            surroundings: surroundings.into(),
        })
    }

    fn defaults(&self, standing_resources: &[Arc<Resource>]) -> Result<Settings> {
        let mut settings = Settings {
            name: self.name.clone(),
            labels: self.labels.clone(),
            standing_resources: standing_resources.to_vec(),
            app: self.app.clone(),
            cores: self.cores.clone(),
            width_unit: self.parallelism,
            pipefail: self.no_pipefail.then_some(false),
            memory: self.memory,
            gpus: self.gpus,
            timeout: self.timeout,
            retries: self.retries,
            workdir: self.workdir.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            progress: self.progress_pattern.clone(),
            copies: self.copies,
            ..Settings::default()
        };
        settings.particulars.priority = self.priority.unwrap_or_default();
        settings.particulars.is_build_step = self.is_build_step;
        for (name, value) in &self.env {
            settings.set_variable(name, value).map_err(|problem| anyhow!("--env: {problem}"))?;
        }
        for (name, supply) in &self.resource {
            if settings.resources.iter().any(|known| *known.name == **name) {
                bail!("--resource: `{name}` is given twice\n  help: write {name}=a,b,c once");
            }
            settings
                .declare_resource(name, supply)
                .map_err(|problem| anyhow!("--resource: {problem}"))?;
        }
        for need in &self.needs {
            settings.set_need(need).map_err(|problem| anyhow!("--needs: {problem}"))?;
        }
        for (name, list) in &self.sweep {
            if settings.sweep.iter().any(|known| known.names[0] == *name) {
                bail!("--sweep: `{name}` is given twice\n  help: write {name}=a,b,c once");
            }
            let values = list.split_terminator(',').map(str::trim);
            settings
                .set_sweep(Axis::new(name, values))
                .map_err(|problem| anyhow!("--sweep: {problem}"))?;
        }
        Ok(settings)
    }
}

/// How many jobs will run at once, if each takes one core.
pub fn expected_slots(limit: Option<Slots>) -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    limit.map_or(cores, |limit| limit.on(Cores(cores as u32)) as usize)
}

/// A login profile may set these without the user knowing.
fn warn_of_inherited_threads(batch: &Batch, listener: &mut Listener<'_>) {
    let variables = batch.overruling_variables();
    if variables.is_empty() {
        return;
    }
    let names = Vec::from_iter(variables.iter().map(|&(name, _)| name)).join(" ");
    let settings = variables.iter().map(|(name, value)| format!("{name}={}", value.display()));
    listener.warn(format!(
        "jobs inherit {}, so their threads will not follow their cores\n  \
         help: run `unset {names}` first; if you mean it, give it with --env",
        words::printable(&Vec::from_iter(settings).join(" and "))
    ));
}

/// Refuses `gzip -k {} ::: a`, from which the parser has taken `-k` as corun's own flag.
/// `words` are the positional arguments among those that were `typed`. Where corun `takes_command` for
/// a single word, the same goes for `make -C sub`.
fn check_command_is_whole(
    words: &[OsString],
    typed: &[OsString],
    takes_command: bool,
) -> Result<()> {
    match words.first().and_then(|first| first.to_str()) {
        Some(first) if first.len() > 1 && first.starts_with('-') && words.len() > 1 => {
            bail!("`{first}` is not a command\n  help: put corun's flags before any `--`")
        }
        _ => {}
    }
    let is_bare_program = |word: &OsString| {
        let is_quoted = word.as_encoded_bytes().iter().any(|byte| b" \t\n{".contains(byte));
        takes_command && !is_quoted && !is_list(word.as_ref())
    };
    let is_whole = match words.iter().position(|word| is_separator(word)) {
        Some(end) => typed.windows(end + 1).any(|window| window == &words[..=end]),
        None => words.len() < 2 && !words.iter().any(is_bare_program) || typed.ends_with(words),
    };
    if !is_whole {
        bail!(
            "a flag among the command's words could be the command's or corun's\n  \
             help: put corun's flags first, and quote the command with its own, as in 'gzip -k {{}}'"
        );
    }
    Ok(())
}

/// A relative path is left to the jobs, since each may have a folder of its own.
fn check_shell_exists(shell: &str) -> Result<()> {
    let program = shell.split_whitespace().next().unwrap_or_default();
    let Some(search_path) = env::var_os("PATH") else { return Ok(()) };
    let is_relative = program.contains('/') && !program.starts_with('/');
    if !is_relative && find_program(program.as_ref(), env::split_paths(&search_path)).is_none() {
        bail!("--shell: there is no program `{program}`\n  help: name one on PATH, such as sh");
    }
    Ok(())
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn parse_filled(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Run {
        #[arg(short)]
        keep_order: bool,
        #[command(flatten)]
        batch: BatchArguments,
    }

    #[test]
    fn a_flag_inside_an_unquoted_command_is_never_taken_silently() {
        for (line, accepted) in [
            ("run -k gzip {} ::: a", true),
            ("run gzip {} ::: a -k", true),
            ("run gzip -9 {} ::: -1 -2.5", true),
            ("run -- gzip -k {} ::: -a", true),
            ("run jobs.toml -k", true),
            ("run gzip -k {} ::: a", false),
            ("run gzip -k ::: a", false),
            ("run -n 1 head", true),
            ("run head -n 1", false),
            ("run make -C sub", false),
            ("run gzip -d {}", false),
            ("run gzip {} -k", false),
            ("run rm -- {} ::: a", false),
        ] {
            let typed: Vec<OsString> = line.split(' ').map(OsString::from).collect();
            let words = Run::try_parse_from(&typed).unwrap().batch.words;
            assert_eq!(check_command_is_whole(&words, &typed, true).is_ok(), accepted, "{line}");
        }
    }
}
