//! `corun doctor`: this machine's abilities, and those of a Slurm allocation.

mod allocation;
mod cache;
mod cache_test;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use self::allocation::AllocationReport;
use self::cache::CacheReport;
use super::nodes::find_allocation;
use super::{Exit, print_json};
use crate::linux::machine::{Machine, Storage, find_program};
use crate::linux::resctrl::Resctrl;
use crate::model::{Bytes, Cores, CpuId, CpuSet, Topology};
use crate::policy::place::{Holding, Leeway, choose_cpus, regroup};
use crate::store::Home;

/// With less space than this, the logs of an ordinary run may not fit.
const LITTLE_SPACE: Bytes = Bytes::mebibytes(100);

/// Longer lists are cut short for people, and whole in JSON.
const LONGEST_LIST: usize = 16;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  corun doctor\n  corun doctor --test-cache")]
pub struct Arguments {
    /// Print one JSON value
    #[arg(long)]
    json: bool,
    /// Describe the machine whose sys and proc folders were copied into DIR
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Check in a few seconds that a partition of the cache takes effect
    #[arg(long, conflicts_with = "root")]
    test_cache: bool,
    /// Describe only this machine, even inside a Slurm allocation
    #[arg(long)]
    local: bool,
}

#[derive(Serialize)]
struct Report {
    node: String,
    machine: String,
    other_machines: Vec<String>,
    cores: Cores,
    quota: Option<f64>,
    pinned: bool,
    memory: MemoryReport,
    gpus: Vec<String>,
    topology: Topology,
    /// The CPUs that one-core jobs get, one after another, on the idle machine.
    grant_order: Vec<CpuId>,
    /// What one job gets on the idle machine, at widths that double.
    grants: Vec<CpuSet>,
    /// What two jobs get that each take half of the CPUs.
    halves: Vec<CpuSet>,
    resctrl: CacheReport,
    abilities: Vec<Ability>,
    /// `None` outside a Slurm allocation.
    allocation: Option<AllocationReport>,
}

#[derive(Serialize)]
struct MemoryReport {
    total: Bytes,
    limit: Option<Bytes>,
    available: Option<Bytes>,
}

#[derive(Serialize)]
struct Ability {
    /// Scripts find the ability by this, so it never changes.
    name: &'static str,
    /// What people read, which follows the glossary.
    #[serde(skip)]
    label: &'static str,
    present: bool,
    /// Always true. Scripts may read it.
    used: bool,
    detail: String,
    /// What its absence costs.
    cost: &'static str,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    if arguments.test_cache {
        return cache_test::run(arguments.json);
    }
    let report = match &arguments.root {
        // A copy of some files cannot tell what a running kernel allows.
        Some(root) => {
            let (machine, resctrl) = (Machine::read(root, None)?, Resctrl::captured(root));
            let cache = CacheReport::new(&resctrl, resctrl.captured_offer(&machine));
            Report::new(&machine, cache, Vec::new())
        }
        None => {
            let (machine, resctrl) = (Machine::this()?, Resctrl::locate());
            let cache = CacheReport::new(&resctrl, resctrl.offer(&machine));
            let abilities = abilities(&machine, &cache);
            let slurm = if arguments.local { None } else { find_allocation()? };
            let allocation = slurm.as_ref().map(AllocationReport::new);
            Report { allocation, ..Report::new(&machine, cache, abilities) }
        }
    };
    if arguments.json {
        print_json(&report)?;
    } else {
        let mut text = Vec::new();
        report.write(&mut text)?;
        super::print(String::from_utf8_lossy(text.trim_ascii_end()))?;
    }
    Ok(Exit::Success)
}

impl Report {
    fn new(machine: &Machine, resctrl: CacheReport, abilities: Vec<Ability>) -> Self {
        let node = machine.node();
        Self {
            node: node.name,
            machine: node.machine,
            other_machines: node.other_machines,
            cores: node.cores,
            quota: machine.quota,
            pinned: node.topology.is_some(),
            memory: MemoryReport {
                total: machine.total_memory(),
                limit: machine.memory_limit(),
                available: machine.available_memory(),
            },
            gpus: node.gpu_names.of(&Vec::from_iter(0..node.gpus)),
            topology: machine.topology.clone(),
            grant_order: node.topology.as_ref().map(grant_order).unwrap_or_default(),
            grants: node.topology.as_ref().map(lone_grants).unwrap_or_default(),
            halves: node.topology.as_ref().map(halves).unwrap_or_default(),
            resctrl,
            abilities,
            allocation: None,
        }
    }

    fn write(&self, output: &mut impl Write) -> io::Result<()> {
        let topology = &self.topology;
        let quota = self.quota.map_or("none".to_owned(), |quota| format!("{quota:.2} CPUs"));
        let pinning = if self.pinned {
            "each pinned to its own"
        } else {
            "not pinned, because the quota is below the usable CPUs"
        };
        let mut rows = vec![
            ("Node", self.node.clone()),
            (
                "Machine",
                [std::slice::from_ref(&self.machine), &self.other_machines].concat().join(", "),
            ),
            ("Usable CPUs", format!("{}: {}", topology.cpus.count(), topology.cpus)),
            ("Packages", counted(&topology.packages)),
            ("NUMA nodes", counted(&topology.numa_nodes)),
            ("Cache domains", counted(&topology.caches)),
            ("Physical cores", counted(&topology.cores)),
            ("Core types", counted(&topology.core_types)),
            ("CPU quota", quota),
            ("Memory", self.memory.describe()),
            ("Cores for jobs", format!("{}, {pinning}", self.cores)),
        ];
        if !self.gpus.is_empty() {
            rows.push(("GPUs", self.gpus.join(", ")));
        }
        if self.pinned {
            rows.push(("CPUs given out", listed(self.grant_order.iter().map(CpuId::to_string))));
        }
        rows.extend(self.resctrl.describe_hardware().map(|text| ("L3 control", text)));
        for (label, value) in rows {
            writeln!(output, "{label:<16}{value}")?;
        }
        writeln!(output, "\nAbilities")?;
        self.abilities.iter().try_for_each(|ability| ability.write(output))?;
        self.allocation.iter().try_for_each(|allocation| allocation.write(output))
    }
}

impl MemoryReport {
    fn describe(&self) -> String {
        let limit = self.limit.map(|limit| format!(", limited to {limit} by a cgroup"));
        let available = self.available.map(|available| format!(", {available} available"));
        format!("{}{}{}", self.total, limit.unwrap_or_default(), available.unwrap_or_default())
    }
}

impl Ability {
    fn new(name: &'static str, present: bool, detail: String, cost: &'static str) -> Self {
        Self { name, label: name, present, used: true, detail, cost }
    }

    fn write(&self, output: &mut impl Write) -> io::Result<()> {
        let mark = if self.present { "yes" } else { "no" };
        let detail = self.detail.replace("\n  ", &format!("\n{:26}", ""));
        writeln!(output, "  {mark:<5}{:<19}{detail}", self.label)?;
        if !self.present {
            writeln!(output, "{:26}cost: {}", "", self.cost)?;
        }
        Ok(())
    }
}

fn abilities(machine: &Machine, cache: &CacheReport) -> Vec<Ability> {
    let bash = find_program(
        "bash".as_ref(),
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()),
    );
    vec![
        Ability::new(
            "bash",
            bash.is_some(),
            bash.map_or("not on PATH".to_owned(), |path| path.display().to_string()),
            "commands that need a shell cannot run unless --shell names another",
        ),
        Ability::new(
            "child lists",
            machine.lists_children(),
            "/proc/PID/task/TID/children".to_owned(),
            "finding a job's processes takes a slower scan of all of /proc",
        ),
        Ability::new(
            "waiting times",
            machine.reports_waiting_time(),
            "/proc/PID/schedstat".to_owned(),
            "jobs with more threads than cores are noticed less reliably",
        ),
        home(),
        cache.ability(),
        Ability::new(
            "hardware counters",
            machine.has_counters(),
            "the CPU's event counters".to_owned(),
            "`corun cpi` cannot measure",
        ),
        Ability::new(
            "delegated cgroup",
            machine.delegated_cgroup().is_some(),
            "a version 2 cgroup that this user may divide".to_owned(),
            "--timeshare gang stops jobs by signals, which they can notice",
        ),
    ]
}

fn home() -> Ability {
    let probed = Home::locate().and_then(|home| Ok((Storage::under(home.path())?, home)));
    let cost = match probed {
        Ok(_) => "logs and measurements cannot be kept; free some space, or set CORUN_HOME",
        Err(_) => {
            "logs and measurements cannot be kept; set CORUN_HOME to a folder that you can write to"
        }
    };
    let (present, detail) = match probed {
        Ok((Storage { free, on_nfs }, home)) => {
            let filesystem = if on_nfs { "on NFS" } else { "not on NFS" };
            let path = home.path().display();
            (free >= LITTLE_SPACE, format!("{path} (writable, {free} free, {filesystem})"))
        }
        Err(error) => (false, format!("{error:#}")),
    };
    Ability { label: "home", ..Ability::new("state folder", present, detail, cost) }
}

fn grant_order(topology: &Topology) -> Vec<CpuId> {
    let mut free = topology.cpus.clone();
    std::iter::from_fn(|| {
        let grant = choose_cpus(topology, &free, Cores::ONE, &CpuSet::default());
        free = free.difference(&grant);
        grant.iter().next()
    })
    .collect()
}

fn lone_grants(topology: &Topology) -> Vec<CpuSet> {
    std::iter::successors(Some(Cores::ONE), |&width| Some(width + width))
        .take_while(|&width| width <= topology.cpus.count())
        .map(|width| choose_cpus(topology, &topology.cpus, width, &CpuSet::default()))
        .collect()
}

fn halves(topology: &Topology) -> Vec<CpuSet> {
    let half = Cores(topology.cpus.count().0.div_ceil(2));
    let first = choose_cpus(topology, &topology.cpus, half, &CpuSet::default());
    let second = topology.cpus.difference(&first);
    let mut holdings = [first, second].map(|cpus| Holding { cpus, is_new: true });
    let leeway = Leeway { spreads: true, crosses_caches: true };
    regroup(topology, &CpuSet::default(), &mut holdings, leeway);
    holdings.into_iter().map(|holding| holding.cpus).filter(|cpus| !cpus.is_empty()).collect()
}

fn counted(level: &[CpuSet]) -> String {
    format!("{}: {}", level.len(), listed(level.iter().map(|domain| format!("[{domain}]"))))
}

fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = (items.len() > LONGEST_LIST).then(|| "...".to_owned());
    items.take(LONGEST_LIST).chain(more).collect::<Vec<_>>().join(" ")
}
