//! The flags of GNU parallel that corun does not have.

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ArgMatches};

/// GNU parallel's common flags, and what to do without them.
const FOREIGN_FLAGS: &[(&[&str], &str)] = &[
    (&["--pipepart", "--pipe-part"], "write: corun run --pipe COMMAND < FILE"),
    (
        &["--round-robin", "--regexp", "--cat", "--fifo"],
        "use --pipe with --block, -N or --recstart",
    ),
    (&["-L", "--max-lines", "--xargs", "-s", "--max-chars"], "use -n, -N or -m"),
    (&["--rpl"], "use {} {.} {/} {//} {/.} {#} and {1}, or --plus"),
    (&["--csv"], "use --colsep, or `sheet` in a job file"),
    (&["--resume-failed", "--retry-failed"], "use --resume"),
    (&["--progress"], "use --eta, or leave it out: a terminal always shows progress"),
    (&["-u", "--ungroup", "--line-buffer", "--lb"], "use --tag"),
    (&["-P", "--max-procs"], "use -j, or let corun choose"),
    (&["--memfree", "--load"], "corun watches memory and load itself; see --memory"),
    (&["-S", "--sshlogin", "--sshloginfile"], "corun does not start jobs over SSH"),
    (&["--will-cite", "--no-notice", "--shuf"], "leave it out"),
];

/// The first of [`FOREIGN_FLAGS`] that was given. They are accepted only to be explained.
pub struct ForeignFlag(Option<(&'static str, &'static str)>);

impl ForeignFlag {
    pub fn refuse(&self) -> Result<()> {
        let Some((flag, advice)) = self.0 else { return Ok(()) };
        bail!(
            "GNU parallel's {flag} is not supported\n  \
             help: {advice}; if the flag is your command's, quote the command"
        )
    }
}

pub fn is_flag(word: &str) -> bool {
    foreign_flags().any(|(flag, _)| flag == word)
}

fn foreign_flags() -> impl Iterator<Item = (&'static str, &'static str)> {
    FOREIGN_FLAGS.iter().flat_map(|(flags, advice)| flags.iter().map(|flag| (*flag, *advice)))
}

impl clap::FromArgMatches for ForeignFlag {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(foreign_flags().find(|(flag, _)| matches.contains_id(flag))))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for ForeignFlag {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(foreign_flags().map(|(flag, _)| {
            let argument = Arg::new(flag).hide(true).num_args(0..=1).action(ArgAction::Append);
            match flag.strip_prefix("--") {
                Some(long) => argument.long(long),
                None => argument.short(flag.chars().last()),
            }
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}
