//! Kills the jobs, if the agent dies together with its master.
//!
//! It is a shell, so that it survives even `pkill -9 corun`.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};

use anyhow::Result;

use crate::formats::batch;
use crate::linux::owner::Owner;
use crate::linux::process::Pid;

/// Marks every process of every job of one agent.
const AGENT_VARIABLE: &str = "CORUN_AGENT";

/// Each line lists the processes that are stopped, since those may have dropped the mark. It ends
/// with a full stop unless a full pipe has cut it short, perhaps within an id. The input ends when
/// the agent does.
const SCRIPT: &str = r#"
mark=$1 freezers=$2
while read -r line; do case $line in *.) stopped=${line%.};; esac; done
kill -KILL $stopped
for try in 1 2 3 4 5; do
    marked=$(grep -lsF "$mark" /proc/[0-9]*/environ | cut -d/ -f3)
    [ -n "$marked" ] || break
    kill -KILL $marked
done
[ -n "$freezers" ] || exit
for try in 1 2 3 4 5; do
    for group in "$freezers"*; do
        [ -d "$group" ] || exit
        kill -KILL $(cat "$group/cgroup.procs")
        echo 0 > "$group/cgroup.freeze"
        rmdir "$group"
    done
    sleep 0.1
done
"#;

pub struct DeadMansSwitch {
    input: ChildStdin,
    mark: String,
    told: Option<BTreeSet<Pid>>,
}

impl DeadMansSwitch {
    /// `freezers` is what the paths of the agent's freezer groups begin with.
    pub fn start(freezers: Option<PathBuf>) -> Result<Self> {
        let mark = Owner::this()?.prefix();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "dead-mans-switch", &format!("{AGENT_VARIABLE}={mark}")]);
        // If this run is a job of another, that one's switch must leave this one to its work.
        shell.arg(freezers.unwrap_or_default()).env_remove(AGENT_VARIABLE).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // The agent reaps all its children in one place.
        let input = shell.spawn()?.stdin.take().expect("it was piped");
        rustix::io::ioctl_fionbio(&input, true)?;
        Ok(Self { input, mark, told: Some(BTreeSet::new()) })
    }

    pub fn mark(&self, command: &mut batch::Command) {
        command.environment.push((AGENT_VARIABLE.into(), self.mark.as_str().into()));
    }

    pub fn watch_over(&mut self, stopped: BTreeSet<Pid>) {
        if self.told.as_ref() != Some(&stopped) {
            let line: String = stopped.iter().map(|process| format!("{process} ")).collect();
            // Jobs go on without a switch that is gone.
            self.told =
                self.input.write_all(format!("\n{line}.\n").as_bytes()).ok().map(|()| stopped);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_was_cut_short_kills_nobody() {
        // This `kill` only says whom it was given.
        let code = format!(r"printf '\n70 80 .\n\n70 1\n' | {{ kill() {{ echo $*; }}; {SCRIPT} }}");
        let run =
            Command::new("/bin/sh").args(["-c", &code, "sh", "NO_SUCH=mark"]).output().unwrap();
        assert_eq!(run.stdout, b"-KILL 70 80\n");
    }
}
