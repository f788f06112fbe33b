//! Expands settings into jobs, whichever way they were written.

use std::sync::Arc;

use super::checkpoint::USUAL_RETRIES;
use super::input_size::InputSizes;
use super::labels::Labels;
use super::links::Links;
use super::lookalikes::{Doubt, Search};
use super::numbering::Numbering;
use super::parallelism::Parallelism;
use super::placeholder::{Dialect, Setting, Source, Syntax};
use super::script::Script;
use super::settings::Settings;
use super::shell::Place;
use super::spec::{JobSpec, Recipe, Run};
use super::surroundings::Surroundings;
use super::sweep::Axis;
use super::template::{Template, Value, Values};
use super::warnings::Warnings;
use super::{Batch, app, spinning, synthetic, target};
use crate::formats::{InputError, Origin};
use crate::model::{Cores, Fingerprint, Job, Needs, Particulars, Seconds, Widths};

pub const MOST_JOBS: usize = 1_000_000;
/// A job that has thousands of arguments is named after the start of its command.
const LONGEST_GROUP_NAME: usize = 200;

pub struct Builder {
    batch: Batch,
    /// How many jobs a stream has had before this part of it.
    earlier_jobs: usize,
    surroundings: Arc<Surroundings>,
    last_recipe: Option<Arc<Recipe>>,
    links: Links,
    sizes: InputSizes,
    warnings: Warnings,
}

/// Settings with their templates parsed.
pub struct Family<'settings> {
    settings: &'settings Settings,
    run: Option<Arc<Run<Template>>>,
    recipe: Arc<Recipe>,
    particulars: Option<Arc<Particulars>>,
    outline: Script,
    name: Option<Template>,
    app: Option<Template>,
    after: Vec<Template>,
    /// Those of the sweep, then `copy`.
    axes: Vec<Axis>,
    /// The named values that go after a job's name, by their places.
    hidden: Vec<(usize, String)>,
}

impl Builder {
    pub fn new(source: String, surroundings: Arc<Surroundings>, earlier_jobs: usize) -> Self {
        Self {
            batch: Batch { source, ..Batch::default() },
            earlier_jobs,
            surroundings,
            last_recipe: None,
            links: Links::default(),
            sizes: InputSizes::default(),
            warnings: Warnings::default(),
        }
    }

    pub fn surroundings(&self) -> &Surroundings {
        &self.surroundings
    }

    /// Refuses `rows` more uses of `settings` if they would pass the limit on jobs.
    pub fn check_limit(
        &self,
        settings: &Settings,
        rows: usize,
        origin: &Origin,
    ) -> Result<(), InputError> {
        if settings.jobs_per_row().saturating_mul(rows) > MOST_JOBS - self.batch.jobs.len() {
            return Err(origin.error(
                "this makes more than 1,000,000 jobs",
                "split the batch, or let each job do several pieces of work",
            ));
        }
        Ok(())
    }

    /// Adds the jobs of one table or line.
    pub fn add(&mut self, settings: &Settings, origin: &Origin) -> Result<(), InputError> {
        let family = self.family(settings, None, origin)?;
        self.add_row(&family, Arc::default(), origin)
    }

    /// GNU parallel's placeholders exist only in a `dialect`.
    pub fn family<'settings>(
        &mut self,
        settings: &'settings Settings,
        dialect: Option<&Dialect>,
        origin: &Origin,
    ) -> Result<Family<'settings>, InputError> {
        self.check_limit(settings, 1, origin)?;
        target::check(settings, origin)?;
        let mut particulars = settings.particulars.clone();
        particulars.needs = settings.resolve_needs(origin)?;
        self.batch.resources.extend(settings.resources.iter().cloned());
        self.batch
            .sheets
            .extend(settings.sheet.iter().map(|it| self.surroundings.resolve(it.as_bytes())));
        if let Some(script) = &mut particulars.script {
            script.phases = settings.phases.iter().map(|app| self.batch.apps.intern(app)).collect();
        }
        let copies = settings.copies.map(|it| Axis::new("copy", (1..=it).map(|it| it.to_string())));
        let axes = Vec::from_iter(settings.sweep.iter().cloned().chain(copies));
        let names = Vec::from_iter(axes.iter().flat_map(|axis| &axis.names).cloned());
        let (arguments, usual) = (dialect.is_some(), Dialect::default());
        let (dialect, placeholders) = (dialect.unwrap_or(&usual), settings.placeholders());
        let syntax = Syntax { names: &names, arguments, dialect, settings: &placeholders };
        self.check_lookalikes(settings, syntax, origin)?;
        let parse = || {
            let text = |text: &String| Template::text(text.as_bytes(), syntax);
            let run = match &settings.run {
                None => None,
                Some(Run::Code(code)) => Some(Run::Code(Template::code(code, syntax)?)),
                Some(Run::Words(words)) => Some(Run::Words(
                    words
                        .iter()
                        .map(|word| Template::text(word, syntax))
                        .collect::<Result<_, _>>()?,
                )),
            };
            let mut recipe = Recipe {
                is_distributed: false,
                is_grouped: dialect.is_grouped,
                columns: dialect.columns[..].into(),
                width_unit: settings.width_unit,
                memory: settings.memory,
                pipefail: settings.pipefail.unwrap_or(true),
                placeholders: syntax.settings.into(),
                needs: (particulars.needs != Needs::default())
                    .then(|| particulars.needs.clone().into()),
                synthetic: settings.synthetic.clone(),
                owner: settings.owner.as_deref().map(|owner| printable(owner.as_bytes()).into()),
                workdir: settings.workdir.as_ref().map(text).transpose()?,
                inputs: settings.inputs.iter().map(text).collect::<Result<_, _>>()?,
                outputs: settings.outputs.iter().map(text).collect::<Result<_, _>>()?,
                environment: (settings.environment.iter())
                    .map(|(name, value)| Ok((name.clone(), text(value)?)))
                    .collect::<Result<_, Doubt>>()?,
                labels: Labels::parse(&settings.labels, syntax)?,
                progress: settings.progress.clone(),
                gauge: settings.gauge.clone(),
                checkpoint: (settings.checkpoint.as_ref())
                    .map(|stated| {
                        stated
                            .convert(text, |code| Template::code(code.as_bytes(), syntax))
                            .map(Box::new)
                    })
                    .transpose()?,
            };
            let outline = run.as_ref().map(|run| run.script(Template::outline)).unwrap_or_default();
            particulars.span =
                particulars.span.or_else(|| Parallelism::of(&outline, &[], None).span);
            recipe.is_distributed = particulars.span.is_some();
            let labels = recipe.labels.iter().flat_map(|labels| labels.templates());
            let uses_slot = |template: &Template| template.uses(&Source::Setting(Setting::Slot));
            if recipe.templates(run.as_ref()).chain(labels).any(uses_slot) {
                recipe.placeholders = [syntax.settings, &[Setting::Slot]].concat().into();
            }
            let name = settings.name.as_ref().map(text).transpose()?;
            let shown_by = match (&name, &run) {
                (None, Some(Run::Code(code))) if !arguments => Some(code),
                (name, _) => name.as_ref(),
            };
            Ok(Family {
                hidden: hidden_names(&axes, shown_by),
                settings,
                outline,
                run: run.map(Arc::new),
                recipe: share(recipe, &mut self.last_recipe),
                particulars: (particulars != Particulars::default()).then(|| Arc::new(particulars)),
                name,
                app: settings.app.as_ref().map(text).transpose()?,
                after: settings
                    .after
                    .iter()
                    .map(|(name, _)| text(name))
                    .collect::<Result<_, _>>()?,
                axes,
            })
        };
        parse().map_err(|(problem, remedy): Doubt| origin.error(problem, remedy))
    }

    /// Where the names come from a table, one that it lacks is an error, and not just a doubt.
    fn check_lookalikes(
        &mut self,
        settings: &Settings,
        syntax: Syntax,
        origin: &Origin,
    ) -> Result<(), InputError> {
        let is_variable = |name: &str| {
            settings.environment.contains_key(name) || self.surroundings.variable(name).is_some()
        };
        let header = (!syntax.dialect.columns.is_empty()).then_some("the header");
        let labels = settings.labels.texts().map(|text| (text, Some(Place::Bare)));
        let labels = labels.map(|label| (label, Syntax { arguments: true, ..syntax }));
        for ((text, place), syntax) in settings.texts().map(|text| (text, syntax)).chain(labels) {
            let doubts = |is_for_open_braces| {
                let search = Search { text, syntax, is_variable: &is_variable, is_for_open_braces };
                Template::lookalikes(&search, place).into_iter()
            };
            if let Some(table) = settings.sheet.as_deref().or(header)
                && let Some((problem, remedy)) = doubts(true).next()
            {
                let placeholder = problem.split_inclusive('}').next().unwrap_or_default();
                return Err(
                    origin.error(format!("{table} has no column for {placeholder}"), remedy)
                );
            }
            doubts(false).for_each(|doubt| self.warnings.add(origin, doubt));
        }
        Ok(())
    }

    /// Adds a job with these arguments for each point of the family's sweep, and each copy.
    pub fn add_row(
        &mut self,
        family: &Family,
        arguments: Arc<[Value]>,
        origin: &Origin,
    ) -> Result<(), InputError> {
        let lengths: Vec<usize> = family.axes.iter().map(|axis| axis.rows.len()).collect();
        let first = self.batch.jobs.len();
        for point in product(&lengths) {
            let named =
                point.iter().zip(&family.axes).flat_map(|(&row, axis)| &axis.rows[row]).cloned();
            let values = Values {
                named: named.collect(),
                arguments: arguments.clone(),
                sequence: self.earlier_jobs + self.batch.jobs.len() + 1,
                settings: Box::default(),
            };
            self.add_job(family, values, origin, first)?;
        }
        Ok(())
    }

    fn add_job(
        &mut self,
        family: &Family,
        values: Values,
        origin: &Origin,
        first: usize,
    ) -> Result<(), InputError> {
        let Family { settings, run, recipe, .. } = family;
        let templates = || recipe.templates(run.as_deref());
        let others = family.app.iter().chain(&recipe.inputs).chain(&recipe.outputs);
        for template in templates().chain(others).chain(recipe.checkpoint_commands()) {
            template.check(&values).map_err(|(problem, remedy)| origin.error(problem, remedy))?;
            if let Some(doubt) = template.exposed_value(&values) {
                self.warnings.add_once(origin, doubt);
            }
        }
        let mut spec = JobSpec {
            name: String::new(),
            origin: origin.clone(),
            run: run.clone(),
            recipe: recipe.clone(),
            surroundings: self.surroundings.clone(),
            values,
            width_is_inferred: settings.cores.is_none() && settings.synthetic.is_none(),
        };
        let fill = |template: &Template| printable(&template.fill(&spec.values, b"{cores}"));
        let script = spec.marked_script();
        let app = match (&family.app, spec.structure()) {
            (Some(app), _) => fill(app),
            (None, Some(structure)) => synthetic::app(structure),
            (None, None) => app::derive(&script, &family.outline),
        };
        let stated = settings.stated_widths(origin)?;
        let parallelism = spec.parallelism(&script);
        let uses_cores = parallelism.takes_width || templates().any(Template::uses_cores);
        let inferred = || match parallelism.literal {
            Some(width) if uses_cores => Widths::Range(width, Cores(u32::MAX)),
            Some(width) => Widths::exactly(width),
            None => Widths::ANY,
        };
        let is_told = uses_cores || settings.width_unit.is_some();
        let scalable = is_told || stated.as_ref().is_some_and(|widths| !widths.is_fixed());
        let mut widths = stated.unwrap_or_else(inferred);
        if settings.has_buddies {
            widths = widths.in_pairs().ok_or_else(|| {
                origin.error("`buddies` needs an even number of cores", "allow one in `cores`")
            })?;
        }
        let is_guarded = settings.particulars.is_service
            || settings.particulars.target.is_some()
            || settings.checkpoint.is_some();
        // A program that is not told its width may size its pool from its first mask, as OpenBLAS does.
        let may_stretch = scalable
            && (is_told || run.is_none())
            && !widths.is_fixed()
            && !is_guarded
            && !recipe.is_distributed
            && !parallelism.has_ranks()
            && !spinning::is_asked_for(&spec, &script);
        let id = self.batch.jobs.push(Job {
            scalable,
            may_stretch,
            widths,
            work: settings.work.or_else(|| Some(spec.structure()?.expected_work().0)),
            input: self.sizes.total(&spec, &script),
            memory: settings.memory,
            retries: settings
                .retries
                .or(settings.checkpoint.as_ref().map(|_| USUAL_RETRIES))
                .unwrap_or(0),
            timeout: settings.timeout,
            arrival: settings.arrival.unwrap_or_default(),
            estimate: settings.estimate.or(settings.timeout).unwrap_or(Seconds::NEVER),
            particulars: family.particulars.clone(),
            // The fingerprint includes the name, which is final only once all jobs are known.
            ..Job::new(self.batch.apps.intern(&app), Fingerprint(0))
        });
        for (template, (_, origin)) in family.after.iter().zip(&settings.after) {
            self.links.require(id, fill(template), origin)?;
        }
        let stem = match (&family.name, run) {
            (Some(name), _) => fill(name),
            // Among the jobs of a queue, the arguments alone would not say what it is.
            _ if !spec.values.arguments.is_empty() && self.surroundings.heritage.is_none() => {
                match &spec.values.arguments[..] {
                    [first, _, _, .., last] if recipe.is_grouped => {
                        format!("{} ... {}", printable(first), printable(last))
                    }
                    arguments => printable(&arguments.join(&b' ')),
                }
            }
            (None, Some(_)) if recipe.is_grouped => console::truncate_str(
                &printable(spec.display().as_bytes()),
                LONGEST_GROUP_NAME,
                "...",
            )
            .into(),
            (None, Some(_)) => printable(spec.display().as_bytes()),
            (None, None) => app,
        };
        let stem = if stem.is_empty() { "''".to_owned() } else { stem };
        spec.name = format!("{stem}{}", family.point_suffix(&spec.values));
        match &settings.name {
            Some(written) => self.links.name_stated(id, first, written, &stem, &spec)?,
            None if stem != spec.name => self.links.join_group(stem, id),
            None => {}
        }
        spec.check_labels()?;
        self.batch.specs.push(spec);
        Ok(())
    }

    /// `after` holds dependencies from the command line, as `JOB=PREREQUISITE`.
    pub fn finish(
        mut self,
        after: &[String],
        numbering: Option<&mut Numbering>,
    ) -> Result<Batch, InputError> {
        if let Some(numbering) = numbering {
            self.batch.specs.values_mut().for_each(|spec| numbering.take(spec));
        }
        self.links.resolve(&mut self.batch, after)?;
        for (job, spec) in self.batch.jobs.values_mut().zip(self.batch.specs.values()) {
            job.fingerprint = spec.fingerprint();
        }
        self.warnings.check_targets(&self.batch.jobs, &self.batch.specs);
        self.batch.warnings = self.warnings.given;
        Ok(self.batch)
    }
}

/// A recipe for each line of a long list would take a tenth of the master's memory.
fn share(recipe: Recipe, last: &mut Option<Arc<Recipe>>) -> Arc<Recipe> {
    match last {
        Some(last) if **last == recipe => last.clone(),
        _ => last.insert(Arc::new(recipe)).clone(),
    }
}

/// The names that a job's name does not show through the template that it is `shown_by`, and must.
fn hidden_names(axes: &[Axis], shown_by: Option<&Template>) -> Vec<(usize, String)> {
    let (mut hidden, mut first) = (Vec::new(), 0);
    for axis in axes {
        let shows = |column| shown_by.is_some_and(|it| it.uses(&Source::Named(first + column)));
        let names = (first..).zip(axis.names.iter().cloned()).zip(axis.telling_names(shows));
        hidden.extend(names.filter(|&(_, tells)| tells).map(|(name, _)| name));
        first += axis.names.len();
    }
    hidden
}

impl Family<'_> {
    /// `[size=8,copy=2]`, for the values that the job's name does not already show.
    fn point_suffix(&self, values: &Values) -> String {
        let pair = |(index, name): &(usize, String)| {
            format!("{name}={}", printable(&values.named[*index]))
        };
        let pairs = Vec::from_iter(self.hidden.iter().map(pair));
        if pairs.is_empty() { String::new() } else { format!("[{}]", pairs.join(",")) }
    }
}

/// Every choice of one index below each length, with the last varying fastest.
pub fn product(lengths: &[usize]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let lengths = lengths.to_vec();
    (0..lengths.iter().copied().fold(1, usize::saturating_mul)).map(move |mut number| {
        let mut point = vec![0; lengths.len()];
        for (index, length) in point.iter_mut().zip(&lengths).rev() {
            (*index, number) = (number % length, number / length);
        }
        point
    })
}

/// Text for one line of a terminal. Escapes keep different bytes different.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() {
                text.extend(letter.escape_default())
            } else {
                text.push(letter)
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}
