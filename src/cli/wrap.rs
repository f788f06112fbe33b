//! `corun wrap`: runs one command with implicit coscheduling, and with no scheduler.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use crate::linux::machine::locate_program;
use crate::linux::waiting::{Latencies, Library, Obstacle, obstacle};
use crate::live::Waiting;
use crate::live::agent::Refusal;
use crate::model::Rule;
use crate::report::{say, words};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  corun wrap -- mpirun -n 4 lmp -in melt.in
  corun wrap -- ctest -j 8
  srun corun wrap -- ./solver")]
pub struct Arguments {
    /// Say what was measured, and which variables are set
    #[arg(short, long)]
    verbose: bool,
    /// The program, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

/// This process becomes the command, so that its streams, signals and status need no passing on.
pub fn run(Arguments { verbose, words }: Arguments) -> ! {
    let name = words::label(&words[0].to_string_lossy());
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let program = locate_program(&words[0], env::var_os("PATH"), "".as_ref());
    match program.as_deref().and_then(obstacle) {
        Some(Obstacle::Privileged) => {
            say(format!("{name} is setuid or setgid, so it runs unwrapped"))
        }
        Some(Obstacle::Narrow) => say(format!("{name} is a 32-bit program, so it runs unwrapped")),
        Some(Obstacle::Static) => {
            say(format!(
                "{name} is statically linked, so it runs unwrapped; what it starts is wrapped"
            ));
            command.envs(variables(verbose));
        }
        None => drop(command.envs(variables(verbose))),
    }
    let Refusal { status, message, .. } = Refusal::new(name, &command.exec());
    say(message);
    process::exit(status)
}

fn variables(verbose: bool) -> Vec<(OsString, OsString)> {
    let library = Library::new().and_then(Library::outlive_exec);
    let library = library.inspect_err(|error| say(format!("MPI runs unwrapped: {error:#}"))).ok();
    let waiting = Waiting { rule: Rule::Conditional, latencies: Latencies::measure(), library };
    let variables = waiting.variables(|name| env::var_os(name));
    if verbose {
        let (Latencies { round_trip, switch, .. }, spin) = (waiting.latencies, waiting.spin());
        say(format!(
            "a round trip takes {round_trip:.1?} and a switch {switch:.1?}, so waiters spin for {spin:.1?}"
        ));
        for (name, value) in &variables {
            say(format!("{}={}", name.display(), value.display()));
        }
    }
    variables
}
