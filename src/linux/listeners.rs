//! Finds the program of a job among the shells and launchers around it, and whether it would hear a signal.

use std::fs;
use std::path::PathBuf;

use procfs::FromRead;
use procfs::process::{StatFlags, Status};

use super::process::Pid;

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "busybox"];
/// These handle signals only to pass them on, or to end what they started.
const LAUNCHERS: [&str; 9] = [
    "timeout",
    "time",
    "mpirun",
    "mpiexec",
    "orterun",
    "orted",
    "prterun",
    "prted",
    "hydra_pmi_proxy",
];

#[derive(PartialEq, Eq)]
enum Role {
    Program,
    Shell,
    Launcher,
}

fn role(process: Pid) -> Role {
    let path = fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default();
    match path.file_stem().and_then(|name| name.to_str()).unwrap_or_default() {
        name if SHELLS.contains(&name) => Role::Shell,
        name if LAUNCHERS.contains(&name) => Role::Launcher,
        _ => Role::Program,
    }
}

/// The first process from `root` down that is neither a shell nor a launcher.
pub fn program(root: Pid) -> Option<Pid> {
    match role(root) {
        Role::Program => Some(root),
        Role::Shell | Role::Launcher => root.children().into_iter().find_map(program),
    }
}

/// The outermost programs from `root` down that handle `signal`. A shell with a trap counts only if
/// none of its programs does.
pub fn listeners(root: Pid, signal: i32) -> Vec<Pid> {
    let role = role(root);
    let listens = match role {
        Role::Program => handles(root, signal, true),
        Role::Shell => handles(root, signal, false) && has_trap(root, signal),
        Role::Launcher => false,
    };
    if listens && role == Role::Program {
        return vec![root];
    }
    // For a moment after a fork, a child still has the traps of its shell.
    let is_a_copy = |child: &Pid| {
        let flags = child.stat().and_then(|stat| stat.flags().ok());
        flags.is_none_or(|flags| flags.contains(StatFlags::PF_FORKNOEXEC))
    };
    let children = root.children().into_iter().filter(|child| !listens || !is_a_copy(child));
    let below = Vec::from_iter(children.flat_map(|child| listeners(child, signal)));
    if below.is_empty() && listens { vec![root] } else { below }
}

/// With a trap on EXIT, bash catches every fatal signal and then dies of it. Only its code tells if it has another.
fn has_trap(shell: Pid, signal: i32) -> bool {
    let name =
        signal_hook::low_level::signal_name(signal).unwrap_or_default().trim_start_matches("SIG");
    // It keeps its script open as descriptor 255.
    let sources =
        ["cmdline", "fd/255"].map(|source| PathBuf::from(format!("/proc/{shell}/{source}")));
    let mut code =
        sources.iter().filter(|path| path.is_file()).filter_map(|path| fs::read(path).ok());
    !handles(shell, libc::SIGSEGV, false)
        || code.any(|code| String::from_utf8_lossy(&code).to_uppercase().contains(name))
}

/// A program may block a signal to read it from a descriptor. One that blocks nearly all is only starting a thread.
fn handles(process: Pid, signal: i32, may_block: bool) -> bool {
    let Ok(status) = Status::from_file(format!("/proc/{process}/status")) else { return false };
    let blocked = if may_block && status.sigblk.count_ones() < 24 { status.sigblk } else { 0 };
    (status.sigcgt | blocked) >> (signal - 1) & 1 == 1
}
