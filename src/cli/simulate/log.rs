//! From the arguments to a replay of a log.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::failures::warn_if_too_late;
use super::runs::run_all;
use super::{Arguments, refuse};
use crate::cli::Listener;
use crate::cli::checks::{check_machines, is_hopeless};
use crate::cli::measurements::read_given;
use crate::cli::policy::{Place, Policy, Workload};
use crate::cli::report::Destination;
use crate::formats::log::{self, Format, Options, Reading};
use crate::formats::schedule::Row;
use crate::formats::{closest, mapping};
use crate::learn::{Knowledge, Trust};
use crate::model::{
    AppId, Cluster, Cores, DenseId, Fingerprint, Job, Kernel, Log, LoggedJob, Measurement, Names,
    Node, Predictions,
};
use crate::policy::order::Order;
use crate::policy::place::Inventory;
use crate::report::page::{Chronicle, Directory, Findings, commands};
use crate::report::simulation::{PolicyResult, Remark, Replayed, SimulationReport};
use crate::sim::replay::{self, Replay, Sharing};
use crate::sim::summary::Percentiles;
use crate::sim::{Failures, Noise, Observer};

pub fn simulate(
    path: &Path,
    arguments: &Arguments,
    page: Option<Destination<'_>>,
    listener: &mut Listener<'_>,
) -> Result<SimulationReport> {
    let for_job_files = [
        ("--profile", arguments.profile.is_some()),
        ("--runs", arguments.runs.is_some()),
        ("--size-error", arguments.size_error.is_some()),
    ];
    refuse(&for_job_files, "a log")?;
    let options =
        Options { drop_unestimated: arguments.drop_unestimated, fields: arguments.fields.clone() };
    let mut reading = log::read(path, &options)?;
    let mut read = |given| read_given(given, listener);
    let known = arguments.data.as_ref().map(&mut read).transpose()?;
    let truth = arguments.truth.as_ref().map(read).transpose()?.or_else(|| known.clone());
    let cluster = machine(arguments, &mut reading, truth.as_deref())?;
    let Reading { origin, mut log, format, notes } = reading;

    let as_held = arguments.requested_cores.then(|| {
        let mut as_held = Log { jobs: log.jobs.clone(), ..Log::default() };
        replay::fit(&mut as_held, &cluster);
        log.jobs.iter_mut().for_each(LoggedJob::shrink_to_request);
        as_held
    });
    let mut remarks: Vec<Remark> = notes.iter().map(Remark::from).collect();
    remarks.extend(left_out(replay::fit(&mut log, &cluster), &cluster));
    if log.jobs.is_empty() {
        let causes: Vec<String> = remarks.iter().map(Remark::text).collect();
        bail!(origin.error(
            format!("it has no job to simulate. {}", causes.join(". ")),
            "check the log, and the machine's size"
        ));
    }
    let page = page.map(|page| (page, truth.clone().unwrap_or_default()));
    let (apps, sharing) = match truth {
        Some(truth) => sharing(&log, &cluster, (truth, known), arguments.apps.as_deref(), listener)
            .map(|(apps, sharing)| (apps, Some(sharing)))?,
        None if arguments.apps.is_some() => {
            bail!("--apps names apps of a measurement table\n  help: give that with --data")
        }
        None => (Names::default(), None),
    };

    let failures = arguments.failures(&cluster)?;
    let replay =
        Replay { log: &log, cluster: &cluster, sharing: sharing.as_ref(), failures: &failures };
    let is_drawn = sharing
        .as_ref()
        .is_some_and(|sharing| sharing.mapped.is_empty() || sharing.mapped.contains(&None));
    let policies = arguments.policies(Workload::Log, &failures, &cluster)?;
    let has_no_chance =
        |job: &&LoggedJob| is_hopeless(policies[0].hazard, None, job.cores, job.run);
    if let Some(job) =
        log.jobs.iter().filter(|_| arguments.has_random_failures()).find(has_no_chance)
    {
        bail!(origin.error(
            format!(
                "job {} could never finish: it takes no checkpoints, and needs {} cores for {}",
                job.number, job.cores, job.run
            ),
            "check --mtbf, which is for one core"
        ));
    }
    let outcomes = run_all(
        arguments,
        &policies,
        (log.jobs.len(), is_drawn),
        listener,
        |policy, noise, observer| replay.run(policy.settings(), noise, observer),
    )?;
    warn_if_too_late(&failures, &outcomes.summaries, listener);
    if let Some(schedule) = &outcomes.schedule {
        let numbers: Vec<String> = log.jobs.iter().map(|job| job.number.to_string()).collect();
        let rows = schedule.started().map(|(id, booking)| {
            let job = &log.jobs[id.index()];
            Row {
                number: job.number,
                name: &numbers[id.index()],
                submit: job.submit,
                start: booking.start,
                end: booking.end,
                estimate: job.estimate,
                cores: booking.cores,
                succeeded: true,
                user: &log.users[job.user],
                program: &log.programs[job.program],
                partition: job.partition.map_or("", |partition| &log.partitions[partition]),
                shares: schedule.shares(booking),
            }
        });
        arguments.write_schedules(&cluster, &Vec::from_iter(rows))?;
    }

    // The replay is judged with what most sites run, and with the cores and run times that were recorded.
    let has_failures = !matches!(failures, Failures::None);
    let baseline = Policy { order: Order::Easy, ..policies[0] };
    let recorded = as_held.as_ref().unwrap_or(&log);
    let waits: Vec<f64> = recorded.jobs.iter().filter_map(|job| Some(job.wait?.0)).collect();
    let replayed = (!waits.is_empty()).then(|| {
        let is_plain = arguments.noise == 0.0
            && as_held.is_none()
            && !has_failures
            && (sharing.is_none() || baseline.place == Place::Exclusive);
        let summary =
            match policies.iter().position(|&policy| policy == baseline).filter(|_| is_plain) {
                Some(index) => outcomes.summaries[index][0].clone(),
                None => {
                    let observer =
                        Observer { keeps_nodes: false, keeps_actions: false, on_progress: &|_| {} };
                    Replay { log: recorded, sharing: None, failures: &Failures::None, ..replay }
                        .run(baseline.settings(), Noise::default(), observer)
                        .1
                }
            };
        let recorded_mean = waits.iter().sum::<f64>() / waits.len() as f64;
        Replayed::new(&baseline.names().place, (recorded_mean, Percentiles::of(waits)), &summary)
    });

    let app_names: Vec<&str> = match sharing {
        Some(_) => apps.iter().map(|(_, name)| name).collect(),
        None => log.programs.iter().map(|(_, name)| name).collect(),
    };
    let users: Vec<&str> = log.users.iter().map(|(_, name)| name).collect();
    let results = policies
        .iter()
        .zip(&outcomes.summaries)
        .map(|(policy, runs)| PolicyResult::new(policy.names(), runs, &users, &app_names));
    let mut report = SimulationReport::new(log.jobs.len(), &cluster, remarks, results.collect());
    report.replay = replayed;
    report.has_mishaps = has_failures;
    report.apps_drawn = is_drawn;
    report.is_from_slurm = format == Format::Sacct;
    if let Some((page, rows)) = page {
        let stand_ins = apps.iter().map(|(app, _)| Job::new(app, Fingerprint(0))).collect();
        let findings = Findings::new((&stand_ins, &apps), &cluster, (&rows, Trust::Given));
        let chronicle = Chronicle::new(Directory::of_log(&log, &cluster), &outcomes.actions);
        let source = path.to_string_lossy();
        page.write(&commands::simulation(&source, &report, &chronicle, &findings))?;
    }
    Ok(report)
}

/// Says why the machine could never hold these jobs.
fn left_out(jobs: Vec<LoggedJob>, cluster: &Cluster) -> impl Iterator<Item = Remark> {
    let inventory = Inventory::new(cluster, false);
    let (homeless, too_large): (Vec<_>, Vec<_>) =
        jobs.into_iter().partition(|job| inventory.free_within(job.partition) == Cores::ZERO);
    let partition = homeless.first().and_then(|first| first.partition);
    [
        partition.map(|first| Remark::no_partition(homeless.len(), &cluster.partitions[first])),
        too_large
            .first()
            .map(|first| Remark::too_large(too_large.len(), &first.number.to_string())),
    ]
    .into_iter()
    .flatten()
}

/// Nodes that name no machine are taken to be the one that the table knows best.
fn machine(
    arguments: &Arguments,
    reading: &mut Reading,
    table: Option<&[Measurement]>,
) -> Result<Cluster> {
    let Reading { origin, log, .. } = reading;
    let needs_nodes = table.is_some()
        || arguments
            .policy
            .policies(Workload::Log)?
            .iter()
            .any(|policy| policy.place == Place::Exclusive);
    if log.processors.is_none()
        && arguments.processors.is_none()
        && arguments.cluster.is_none()
        && let Some(nodes) = log.node_count
    {
        let total = Cores(nodes.saturating_mul(arguments.node_cores.unwrap_or(1)));
        // A wider job shows that the nodes have more than one processor.
        ensure!(
            arguments.node_cores.is_some() || log.jobs.iter().all(|job| job.cores <= total),
            origin.error(
                format!(
                    "it has {nodes} nodes and wider jobs, but does not say how large a node is"
                ),
                "give --node-cores N, --processors N, or --cluster FILE"
            )
        );
        log.processors = Some(total);
    }
    let own_node_cores =
        log.processors.zip(log.node_count).map(|(cores, nodes)| cores.0.div_ceil(nodes.max(1)));
    let seen = Some(log.nodes.iter().map(|node| node.cores).sum())
        .filter(|_| !log.nodes.is_empty() && arguments.node_cores.is_some());
    let stated =
        arguments.stated_nodes(log.processors.or(seen), own_node_cores.filter(|_| needs_nodes))?;
    let is_one_pool = stated.is_some()
        && arguments.cluster.is_none()
        && arguments.node_cores.or(own_node_cores).is_none();
    ensure!(
        !(needs_nodes && is_one_pool),
        origin.error(
            "it does not say how large a node is, which sharing turns on",
            "give --node-cores N, or --cluster FILE"
        )
    );
    let mut nodes: Vec<Node> = stated.unwrap_or_else(|| std::mem::take(&mut log.nodes));
    ensure!(
        !nodes.is_empty(),
        origin.error(
            "it does not say how large the machine is",
            "give --processors N, or --cluster FILE"
        )
    );

    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for machine in table.unwrap_or_default().iter().filter_map(|row| row.machine.as_deref()) {
        *counts.entry(machine).or_default() += 1;
    }
    let best_known =
        counts.into_iter().max_by_key(|&(_, rows)| rows).map_or("", |(machine, _)| machine);
    nodes
        .iter_mut()
        .filter(|node| node.machine.is_empty())
        .for_each(|node| node.machine = best_known.to_owned());
    let has_partitions = nodes.iter().any(|node| !node.partitions.is_empty());
    let partitions = if has_partitions { log.partitions.clone() } else { Names::default() };
    let mut cluster = arguments.policy.cluster(nodes);
    cluster.partitions = partitions;
    Ok(cluster)
}

/// The apps to draw from are those that the table has measured beside others.
fn sharing(
    log: &Log,
    cluster: &Cluster,
    (truth, known): (Vec<Measurement>, Option<Vec<Measurement>>),
    mapping: Option<&Path>,
    listener: &mut Listener<'_>,
) -> Result<(Names<AppId>, Sharing)> {
    let mut apps: Names<AppId> = Names::default();
    for row in truth.iter().filter(|row| !row.beside.is_empty() && !Kernel::is_app(&row.app)) {
        apps.intern(&row.app);
    }
    ensure!(
        apps.len() > 0,
        "the table has no app beside another\n  help: add rows with `beside`, or leave the table out to share at no cost"
    );
    check_machines(cluster, &truth, apps.iter().map(|(_, name)| name))?;
    let mut mapped = Vec::new();
    if let Some(mapping) = mapping.map(mapping::read).transpose()? {
        listener.warn_all(&mapping.warning);
        if let Some((app, origin)) = mapping.apps().find(|(app, _)| apps.find(app).is_none()) {
            let remedy = closest(app, apps.iter().map(|(_, name)| name))
                .map_or("name one of the table's apps".to_owned(), |meant| {
                    format!("did you mean `{meant}`?")
                });
            return Err(origin.error(format!("the table has no pairs for `{app}`"), remedy).into());
        }
        let names = log.jobs.iter().map(|job| (&log.programs[job.program], &log.users[job.user]));
        if let unused @ [first, ..] = &mapping.unused(names)[..] {
            listener.warn(format!(
                "{first}: this row matches no job of the log ({} in all)",
                unused.len()
            ));
        }
        mapped.extend(
            log.jobs.iter().map(|job| {
                apps.find(mapping.app(&log.programs[job.program], &log.users[job.user])?)
            }),
        );
    }
    let stand_ins = apps.iter().map(|(app, _)| Job::new(app, Fingerprint(0))).collect();
    let predict =
        |rows| Knowledge::new(&stand_ins, &apps, cluster, rows, Trust::Given).predictions();
    let is_same = known.as_ref() == Some(&truth);
    let truth = predict(truth);
    let known: Predictions =
        if is_same { truth.clone() } else { known.map(predict).unwrap_or_default() };
    let sharing = Sharing { apps: apps.len(), mapped, truth, known };
    Ok((apps, sharing))
}
