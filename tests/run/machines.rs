//! `corun doctor` on this machine, and on captured ones with hwloc as a second opinion.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::user::public_data;

type Cpus = BTreeSet<u32>;

#[derive(Deserialize)]
struct Report {
    machine: String,
    cores: usize,
    topology: Topology,
    grant_order: Vec<u32>,
    grants: Vec<Cpus>,
    halves: [Cpus; 2],
}

#[derive(Deserialize)]
struct Topology {
    cpus: Cpus,
    cores: Vec<Cpus>,
    caches: Vec<Cpus>,
    numa_nodes: Vec<Cpus>,
    packages: Vec<Cpus>,
    core_types: Vec<Cpus>,
}

fn doctor() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_corun"));
    command.arg("doctor");
    command
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn ability(command: &mut Command, name: &str) -> Value {
    let report: Value = serde_json::from_str(&output_of(command.arg("--json"))).unwrap();
    let abilities = report["abilities"].as_array().unwrap();
    abilities.iter().find(|ability| ability["name"] == name).unwrap().clone()
}

#[test]
fn a_missing_shell_is_shown_with_its_cost() {
    let empty = TempDir::new().unwrap();
    assert_eq!(ability(&mut doctor(), "bash")["present"], true);
    let text = output_of(doctor().env("PATH", empty.path()));
    assert!(text.contains("not on PATH") && text.contains("--shell"), "{text}");
}

#[test]
fn the_home_is_checked_and_not_made() {
    let folder = TempDir::new().unwrap();
    let home = folder.path().join("state");
    let found = ability(doctor().env("CORUN_HOME", &home), "state folder");
    assert!(found["detail"].as_str().unwrap().contains("writable"), "{found}");
    let text = output_of(doctor().env("CORUN_HOME", &home));
    assert!(text.contains("  home  ") && !text.contains("state folder"), "{text}");
    assert!(!home.exists());

    std::fs::write(&home, "a file is in the way").unwrap();
    let found = ability(doctor().env("CORUN_HOME", home.join("below")), "state folder");
    assert_eq!(found["present"], false);
}

#[test]
fn a_folder_that_holds_no_machine_is_bad_input() {
    let empty = TempDir::new().unwrap();
    let output = doctor().arg("--root").arg(empty.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains(empty.path().to_str().unwrap()));
}

#[test]
fn a_closed_pipe_is_not_a_panic() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = doctor().stdout(writer).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
#[ignore = "needs hwloc, bzip2 and the captured machines in ../shared/data or $CORUN_DATA"]
fn captured_machines_agree_with_hwloc() {
    for archive in archives() {
        println!("checking {}", archive.display());
        let folder = TempDir::new().unwrap();
        output_of(Command::new("tar").arg("-xjf").arg(&archive).arg("-C").arg(folder.path()));
        let root = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        let json = output_of(doctor().arg("--json").arg("--root").arg(&root));
        let report: Report = serde_json::from_str(&json).unwrap();
        assert_ne!(report.machine, "unknown");
        check_topology(&report, &root);
        check_core_types(&report.topology, &root);
        check_grants(&report);
        check_halves(&report);
    }
}

fn archives() -> Vec<PathBuf> {
    let folder = public_data("machines");
    let archives: Vec<PathBuf> = (folder.read_dir().into_iter().flatten())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.to_string_lossy().ends_with(".tar.bz2"))
        .collect();
    assert!(!archives.is_empty(), "no machines in {}", folder.display());
    archives
}

/// The CPUs of each of hwloc's objects of one type, by lowest CPU.
fn hwloc_level(root: &Path, kind: &str) -> Vec<Cpus> {
    let mut command = Command::new("lstopo-no-graphics");
    let lines = output_of(command.arg("-i").arg(root).args(["--only", kind, "--cpuset"]));
    let mut level: Vec<Cpus> = lines
        .lines()
        .map(|line| hwloc_mask(line.split_once("cpuset=").unwrap().1))
        .filter(|cpus| !cpus.is_empty())
        .collect();
    level.sort();
    level
}

/// Parses `0x00000001,,0x0000010f`, in which an empty group is zero.
fn hwloc_mask(mask: &str) -> Cpus {
    let groups = mask.trim().rsplit(',').zip((0..).step_by(32));
    groups
        .flat_map(|(group, base)| {
            let bits = u32::from_str_radix(group.trim_start_matches("0x"), 16).unwrap_or(0);
            (0..32).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| base + bit)
        })
        .collect()
}

fn check_topology(report: &Report, root: &Path) {
    let topology = &report.topology;
    assert_eq!(topology.cpus, hwloc_level(root, "pu").into_iter().flatten().collect());
    assert_eq!(report.cores, topology.cpus.len());
    assert_eq!(topology.cores, hwloc_level(root, "core"));
    assert_eq!(topology.caches, hwloc_level(root, "l3cache"));
    assert_eq!(topology.numa_nodes, hwloc_level(root, "numanode"));
    assert_eq!(topology.packages, hwloc_level(root, "package"));
}

/// hwloc tells apart cores that differ by 1% in capacity, so its kinds are merged by frequency.
fn check_core_types(topology: &Topology, root: &Path) {
    let text = output_of(Command::new("lstopo-no-graphics").arg("-i").arg(root).arg("--cpukinds"));
    let mut by_frequency = std::collections::BTreeMap::<u32, Cpus>::new();
    for kind in text.split("CPU kind").skip(1) {
        let after = |label| kind.split_once(label).unwrap().1.lines().next().unwrap();
        let cpus = &hwloc_mask(after("cpuset ")) & &topology.cpus;
        by_frequency.entry(after("FrequencyMaxMHz = ").parse().unwrap()).or_default().extend(cpus);
    }
    let mut expected: Vec<Cpus> = by_frequency.into_values().rev().collect();
    if expected.is_empty() {
        expected.push(topology.cpus.clone());
    }
    assert_eq!(topology.core_types, expected);
}

/// Two jobs that fill the machine share at most one core, and one domain of each level for each core type.
fn check_halves(report: &Report) {
    let (topology, [first, second]) = (&report.topology, &report.halves);
    println!("halves: {first:?} {second:?}");
    assert_eq!(first | second, topology.cpus);
    assert!(first.is_disjoint(second) && first.len().abs_diff(second.len()) <= 1);
    let shared = |level: &[Cpus]| {
        level.iter().filter(|own| !own.is_disjoint(first) && !own.is_disjoint(second)).count()
    };
    assert!(shared(&topology.cores) <= 1, "{first:?} and {second:?} share cores");
    for level in [&topology.caches, &topology.numa_nodes, &topology.packages] {
        assert!(
            shared(level) <= topology.core_types.len(),
            "{first:?} and {second:?} in {level:?}"
        );
    }
}

fn check_grants(report: &Report) {
    let topology = &report.topology;
    let spanned = |level: &[Cpus], cpus: &Cpus| {
        level.iter().filter(|domain| !domain.is_disjoint(cpus)).count()
    };

    assert_eq!(report.grant_order.len(), topology.cpus.len());
    assert_eq!(Cpus::from_iter(report.grant_order.iter().copied()), topology.cpus);
    let first_round = &report.grant_order[..topology.cores.len()];
    let first_cpus = Cpus::from_iter(first_round.iter().copied());
    assert_eq!(spanned(&topology.cores, &first_cpus), topology.cores.len());
    let type_of = |cpu| topology.core_types.iter().position(|kind| kind.contains(cpu));
    assert!(first_round.iter().map(type_of).is_sorted(), "slow cores went before fast ones");

    for (doublings, grant) in report.grants.iter().enumerate() {
        let width = 1 << doublings;
        assert_eq!(grant.len(), width);
        assert_eq!(spanned(&topology.cores, grant), width.min(topology.cores.len()));
        let has_room = |cpus: &Cpus| spanned(&topology.cores, cpus) >= width;
        let Some(kind) = topology.core_types.iter().find(|kind| has_room(kind)) else { continue };
        assert!(grant.is_subset(kind), "{grant:?} is not of the fastest type that has room");
        for level in [&topology.caches, &topology.numa_nodes, &topology.packages] {
            if level.iter().any(|domain| has_room(&(domain & kind))) {
                assert_eq!(spanned(level, grant), 1, "{grant:?} could be in one of {level:?}");
            }
        }
    }
}
