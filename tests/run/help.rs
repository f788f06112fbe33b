//! Help, completions and manual pages.

use crate::user::User;

/// The name and the description of each command that `--help` lists.
fn commands(user: &User) -> Vec<(String, String)> {
    let help = user.output("--help");
    let rows = help.split_once("Options:").unwrap().0.lines();
    let rows = rows.filter_map(|row| row.strip_prefix("  ")?.split_once(' '));
    let commands = rows.filter(|&(name, _)| name != "help");
    commands.map(|(name, about)| (name.to_owned(), about.trim().to_owned())).collect()
}

#[test]
fn help_lists_every_command_once_with_the_everyday_ones_first() {
    let user = User::new();
    let mut listed = Vec::from_iter(commands(&user).into_iter().map(|(name, _)| name));
    assert_eq!(listed[0], "run");
    listed.sort();
    let code = "$CORUN man --out pages; ls pages | sed -n 's/^corun-\\([a-z]*\\).1$/\\1/p'";
    assert_eq!(crate::user::sorted(&user.shell(code).exits(0).output), listed.join(" "));
}

#[test]
fn short_help_fits_a_screen_and_long_help_has_the_rest() {
    let user = User::new();
    for command in ["run", "submit", "plan", "profile"] {
        let short = user.output(&format!("{command} -h"));
        assert!(short.lines().count() <= 45 && !short.contains("--sweep"), "{short}");
        assert!(user.output(&format!("{command} --help")).contains("--sweep"));
    }
    let long = user.output("run --help");
    assert!(user.output("run -h").contains("--resume"));
    assert!(long.find("\n      --resume").unwrap() < long.find("\n      --order").unwrap());
}

#[test]
fn every_command_has_an_example_and_a_manual_page() {
    let user = User::new();
    user.output("man --out pages");
    for (command, _) in commands(&user) {
        let help = user.output(&format!("{command} --help"));
        assert!(help.split_once("\nExample").unwrap().1.contains(&format!("corun {command}")));
        let page = user.read(&format!("pages/corun-{command}.1"));
        assert!(page.contains(".SH SYNOPSIS") && !page.contains(".SH EXTRA"));
    }
    assert!(user.read("pages/corun-plan.1").contains(".SH EXAMPLES\n  corun plan"));
    assert!(!user.output("profile --help").contains("--order"));
}

#[test]
fn bash_completes_what_help_shows() {
    let user = User::new();
    let complete = |word: &str| {
        let code = format!(
            "source <($CORUN completions bash); COMP_WORDS=(corun run {word}) COMP_CWORD=2
             _corun corun {word} run; echo ${{COMPREPLY[*]}}"
        );
        user.shell(&code).exits(0).output
    };
    assert_eq!([complete("--resum"), complete("--sshl")], ["--resume\n", "\n"]);
}

#[test]
fn the_sacct_command_can_be_pasted() {
    let user = User::new();
    let help = user.output("simulate --help");
    let command = help.split_once("from Slurm:\n").unwrap().1;
    user.shell(&format!("set -e; sacct() {{ echo \"$@\"; }}\n{command}")).exits(0);
    assert!(user.read("sacct.txt").ends_with(",JobName\n"));
}

#[test]
fn help_lists_the_methods_and_json_names_them_however_they_were_spelled() {
    let user = User::new();
    user.write("jobs.toml", "[[job]]\nname = 'a'\nmodel = { seconds = 1 }\n");
    for (flag, count, spelled, name) in [
        ("order", 4, "EASY", "easy"),
        ("place", 10, "shared", "auto"),
        ("pair", 9, "SMR", "smr"),
        ("split", 28, "DomS_MinRatio", "doms-minratio"),
        ("timeshare", 5, "Gang", "gang"),
        ("rebalance", 10, "greedy", "endlocal"),
        ("rebalance", 10, "EndGreedy+IteratedGreedy", "endgreedy+ig"),
    ] {
        let listed = user.methods("simulate", &format!("--{flag}"));
        assert!(listed.len() >= count && listed.contains(&name.to_owned()), "{listed:?}");
        let json = user.output(&format!("simulate jobs.toml --json --{flag} {spelled}"));
        assert!(json.replace(' ', "").contains(&format!(r#""{flag}":"{name}""#)), "{json}");
    }
}

/// A comment on a struct of flags would take the place of its command's own line.
#[test]
fn each_commands_help_begins_with_its_line_in_the_list_of_commands() {
    let user = User::new();
    for (name, about) in commands(&user) {
        assert_eq!(user.output(&format!("{name} -h")).lines().next(), Some(&*about));
    }
}

#[test]
fn a_newcomers_slip_gets_the_tip_that_mends_it() {
    let user = User::new();
    user.write("jobs.toml", "");
    for (line, tip) in [
        ("run wc -l ::: a", "quote the command"),
        ("run echo ::: --a", "put `--` before arguments"),
        ("submit gzip -k a", "quote the command"),
        ("submit sort -n a", "quote the command"),
        ("gzip ::: a", "begin with `corun run`"),
        ("-j2 gzip ::: a", "begin with `corun run`"),
        ("jobs.toml", "begin with `corun run`"),
        ("-c true", ".SHELLFLAGS='submit --wait'"),
        ("stop", "`corun queue`"),
        ("queue status", "lists the jobs"),
        ("resume", "--resume"),
        ("status 3", "`corun queue`"),
    ] {
        let said = user.refusal(line);
        assert!(said.contains(tip) && !said.contains("as a value"), "{line}: {said}");
    }
    assert!(user.refusal("run --gpu 1 jobs.toml").contains("'--gpus'"));
    for line in ["run jobs.toml --memory 8", "run --memory 8 echo ::: a", "rnu"] {
        let said = user.refusal(line);
        assert!(!said.contains("quote") && !said.contains("begin with"), "{line}: {said}");
    }
}

#[test]
fn a_forgotten_separator_does_not_pass_for_an_empty_batch() {
    let user = User::new();
    for slip in ["a b", ":: a", ":::a"] {
        let code = format!("$CORUN run 'echo {{}}' {slip} < /dev/null");
        user.shell(&code).exits(2).says("put ::: between");
    }
    user.shell("true | $CORUN run 'echo {}' a b").exits(0).says("put ::: between");
    for code in [
        "$CORUN run echo {} < /dev/null",
        "echo a | $CORUN run 'echo {}' b",
        "echo a > list; $CORUN run -a list 'echo {}' b < /dev/null",
    ] {
        assert!(!user.shell(code).exits(0).errors.contains(":::"), "{code}");
    }
}

#[test]
fn the_remedy_for_a_slip_is_one_that_works() {
    let user = User::new();
    assert!(!user.refusal("submit --resume true").contains("--resume-failed"));
    assert!(user.refusal("run --tag -k echo ::: a").contains("--tagstring {}"));
    let sweep = "[[job]]\nname = 'count-{n}'\nrun = 'true'\nsweep = { n = ['a', 'b'] }\n";
    user.write("sweep.toml", sweep);
    user.write("after.toml", format!("{sweep}[[job]]\nrun = 'true'\nafter = 'count'"));
    for line in ["run after.toml", "run sweep.toml --only count"] {
        assert!(user.refusal(line).contains("did you mean `count-{n}`?"), "{line}");
    }
    user.type_in("run --outputs absent ::: true").exits(0).says("check that `outputs`");
    user.type_in("run --resource port=1,2 ::: true").exits(0).says("add --needs port");
    let needed = user.type_in("run --resource port=1,2 --needs port ::: true").exits(0);
    assert!(!needed.errors.contains("no job needs"));
}

#[test]
fn a_submitted_script_is_not_split_in_silence() {
    let user = crate::queue::Queuer::with("");
    user.write("job.sh", "#!/bin/sh\nx=3\necho $x\n");
    user.type_in("submit job.sh").exits(0).says("begins like a script").says("submit bash FILE");
    let whole = user.type_in("submit --wait bash job.sh").exits(0);
    assert_eq!((&*whole.output, whole.errors.contains("script")), ("3\n", false));
}
