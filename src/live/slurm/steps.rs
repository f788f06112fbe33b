//! The step that runs an agent, and the variables that keep a job's own launchers to its nodes.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use super::Host;
use crate::model::Cores;

/// `srun` takes these as flags. They describe the script's tasks, and would cut the agent's step down
/// to one of them, or alter its streams.
const STEP_OPTIONS: &str = "CPUS_PER_TASK TRES_PER_TASK NTASKS NPROCS NNODES NTASKS_PER_NODE \
    NTASKS_PER_CORE NTASKS_PER_SOCKET NTASKS_PER_GPU GPUS_PER_TASK DISTRIBUTION HOSTFILE CPU_BIND EXACT \
    EXCLUSIVE LABELIO UNBUFFEREDIO STDINMODE STDOUTMODE STDERRMODE INPUT OUTPUT ERROR EXPORT_ENV";

/// What a task inherits about its own step. A program would take itself for a rank of it.
const STEP_FACTS: [&str; 11] = [
    "SLURM_STEP",
    "SLURM_CPU_BIND",
    "SLURM_SRUN_COMM_",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_NODEID",
    "SLURM_GTIDS",
    "SLURM_TASK_PID",
    "SLURM_DISTRIBUTION",
    "SLURM_MPI_TYPE",
    "SLURM_EXPORT_ENV",
];

/// Open MPI 4 and 5, MPICH and Intel MPI would otherwise start ranks through `srun`, out of the agent's sight.
const STAY_HERE: [(&str, &str); 8] = [
    ("OMPI_MCA_ras", "^slurm"),
    ("OMPI_MCA_plm", "^slurm"),
    ("PRTE_MCA_ras", "^slurm"),
    ("PRTE_MCA_plm", "^slurm"),
    ("HYDRA_RMK", "user"),
    ("HYDRA_BOOTSTRAP", "fork"),
    ("I_MPI_HYDRA_RMK", "user"),
    ("I_MPI_HYDRA_BOOTSTRAP", "fork"),
];

/// They leave the nodes to `srun` when they want all that the variables list, and it would take the allocation's first.
const LAUNCHER_ARGUMENTS: [&str; 4] = [
    "OMPI_MCA_plm_slurm_args",
    "PRTE_MCA_plm_slurm_args",
    "HYDRA_LAUNCHER_EXTRA_ARGS",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
];

pub fn is_step_variable(name: &str) -> bool {
    STEP_FACTS.iter().any(|prefix| name.starts_with(prefix))
}

impl Host {
    /// Starts `corun` on this node, with all that the allocation has there.
    pub fn srun(&self, corun: &Path) -> Command {
        let mut srun = Command::new("srun");
        srun.args(self.group.map(|group| format!("--het-group={group}")));
        srun.args(["-N1", "-n1", "-w", &self.name, "--overlap", "--mpi=none", "--export=ALL"]);
        srun.arg("--job-name=corun").arg(corun);
        for option in STEP_OPTIONS.split_whitespace() {
            srun.env_remove(format!("SLURM_{option}")).env_remove(format!("SRUN_{option}"));
        }
        srun
    }
}

/// A job's nodes, and its cores on each.
pub struct Hosts<'names>(pub Vec<(&'names str, Cores)>);

impl Hosts<'_> {
    fn list(&self, item: impl Fn(&str, Cores) -> String) -> String {
        Vec::from_iter(self.0.iter().map(|&(name, cores)| item(name, cores))).join(",")
    }

    /// For `srun -w`.
    pub fn names(&self) -> String {
        self.list(|name, _| name.to_owned())
    }

    /// For `mpirun --host`.
    pub fn with_cores(&self) -> String {
        self.list(|name, cores| format!("{name}:{cores}"))
    }

    /// A line for each core. MPICH needs those of a node to be together.
    pub fn file(&self) -> String {
        self.0.iter().map(|(name, cores)| format!("{name}\n").repeat(cores.0 as usize)).collect()
    }

    /// The same with the nodes in turn, since `srun` takes only the first lines for fewer ranks than cores.
    pub fn rotation(&self) -> String {
        let most = self.0.iter().map(|(_, cores)| cores.0).max().unwrap_or(0);
        let turn = |core| self.0.iter().filter(move |(_, cores)| core < cores.0);
        (0..most).flat_map(turn).map(|(name, _)| format!("{name}\n")).collect()
    }
}

/// Makes a job's part of the allocation look like all of it. Only a job with a file of its `rotation` starts steps.
pub fn job_variables(hosts: &Hosts<'_>, rotation: Option<&Path>) -> Vec<(OsString, OsString)> {
    let (names, counts) = (hosts.names(), hosts.list(|_, cores| cores.to_string()));
    let tasks = hosts.0.iter().map(|&(_, cores)| cores).sum::<Cores>().to_string();
    let nodes = hosts.0.len().to_string();
    let mut variables = Vec::from_iter(
        [
            ("SLURM_NODELIST", names.as_str()),
            ("SLURM_JOB_NODELIST", &names),
            ("SLURM_NNODES", &nodes),
            ("SLURM_JOB_NUM_NODES", &nodes),
            ("SLURM_NTASKS", &tasks),
            ("SLURM_NPROCS", &tasks),
            ("SLURM_TASKS_PER_NODE", &counts),
            ("SLURM_JOB_CPUS_PER_NODE", &counts),
            ("SLURM_CPUS_ON_NODE", &hosts.0[0].1.to_string()),
            ("SLURM_OVERLAP", "1"),
        ]
        .map(|(name, value)| (OsString::from(name), OsString::from(value))),
    );
    let Some(rotation) = rotation else {
        let unset = STAY_HERE.into_iter().filter(|(name, _)| env::var_os(name).is_none());
        variables.extend(unset.map(|(name, value)| (name.into(), value.into())));
        return variables;
    };
    // Slurm would bind each job's ranks to the same first cores of a node that they share.
    variables.push(("SLURM_CPU_BIND".into(), "none".into()));
    variables.push(("SLURM_HOSTFILE".into(), rotation.into()));
    variables.extend(LAUNCHER_ARGUMENTS.map(|name| {
        let own = env::var(name).map(|own| own + " ").unwrap_or_default();
        (name.into(), format!("{own}--nodelist={names}").into())
    }));
    variables
}
