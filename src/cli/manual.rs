//! `corun completions` and `corun man`, both made from the definition of the command line.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Arguments, Exit};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  corun completions bash > ~/.local/share/bash-completion/completions/corun"
)]
pub struct CompletionsArguments {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  corun man | man -l -\n  corun man --out ~/.local/share/man/man1"
)]
pub struct ManArguments {
    /// Write corun.1, corun-run.1 and so on into this folder
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

pub fn completions(CompletionsArguments { shell }: CompletionsArguments) -> Result<Exit> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "corun", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Success)
}

pub fn man(ManArguments { out }: ManArguments) -> Result<Exit> {
    match out {
        None => clap_mangen::Man::new(Arguments::command()).render(&mut io::stdout())?,
        Some(folder) => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), &folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?,
    }
    Ok(Exit::Success)
}
