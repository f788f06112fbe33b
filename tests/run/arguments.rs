//! The three ways to give jobs, and GNU parallel's syntax.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::user::{Running, User};

#[test]
fn any_file_name_is_one_word() {
    let names: [&[u8]; 10] = [
        b"a  b",
        b"it's",
        b"\"q\"",
        b"$(touch oops)",
        b"`touch oops`",
        b"*",
        b"new\nline",
        b"back\\",
        b"{} {cores}",
        b"\xff\xfe",
    ];
    for command in ["touch made/{}", "touch made/{};", "touch 'made/{}';", "touch \"made/{}\";"] {
        let user = User::new();
        fs::create_dir(user.path("made")).unwrap();
        let mut run = user.run_command(&[command, ":::"]);
        Running::start(run.args(names.map(OsStr::from_bytes))).finish().exits(0);
        for name in names.map(OsStr::from_bytes) {
            assert!(user.path("made").join(name).exists(), "{command}: {name:?}");
        }
        assert_eq!(fs::read_dir(user.path("made")).unwrap().count(), names.len());
        assert!(!user.has("oops"));
    }
}

#[test]
fn lines_come_from_a_file_or_a_pipe() {
    let user = User::new();
    user.write("lines", "\u{feff}echo a\r\n\r\n# no\r\necho {}");
    for code in ["$CORUN run -k lines", "$CORUN run -k - <lines", "cat lines | $CORUN run -k"] {
        assert_eq!(user.shell(code).exits(0).output, "a\n{}\n", "{code}");
    }
}

#[test]
fn arguments_come_from_a_pipe() {
    let user = User::new();
    let lines = user.shell(r"printf 'a\nb\n' | $CORUN run -k 'echo {}!'");
    assert_eq!(lines.exits(0).output, "a!\nb!\n");
    let names = user.shell(r"printf 'a\nb\0c\0' | $CORUN run -k --null 'echo {}!'");
    assert_eq!(names.exits(0).output, "a\nb!\nc!\n");
}

#[test]
fn a_pipeline_fails_with_any_of_its_parts_unless_the_shell_is_changed() {
    let user = User::new();
    user.run(&[":::", "false | cat"]).exits(1);
    user.run(&["--shell", "sh", ":::", "false | cat"]).exits(0);
}

#[test]
fn a_list_is_read_by_no_shell() {
    let user = User::new();
    user.write("jobs.toml", "[[job]]\nrun = ['echo', '$HOME; *']");
    assert_eq!(user.run(&["jobs.toml"]).exits(0).output, "$HOME; *\n");
}

#[test]
fn a_reader_may_leave_early_and_a_flag_turns_pipefail_off() {
    let user = User::new();
    let search = "seq {} | grep -q 5 && echo found || echo absent";
    assert_eq!(user.run(&[search, ":::", "1000000"]).exits(0).output, "found\n");
    user.run(&["--no-pipefail", ":::", "false | cat"]).exits(0);
    user.run(&["--shell", "bash +o pipefail", ":::", "false | cat"]).exits(0);
}

#[test]
fn a_pipeline_that_fails_without_a_word_gets_a_hint() {
    let user = User::new();
    for (code, is_hinted) in [
        ("echo a | grep b | wc -l", true),
        ("cat absent | wc -l", false),
        ("echo 'a | b'; false || false", false),
        ("set -o pipefail; false | cat", false),
    ] {
        let errors = user.run(&[":::", code]).exits(1).errors;
        assert_eq!(errors.contains("--no-pipefail"), is_hinted, "{errors}");
    }
}

#[test]
fn slips_are_warned_of_and_the_jobs_still_run() {
    let user = User::new();
    let run = user.run(&["echo {threads} {} > out", ":::", "a", "b"]).exits(0);
    run.says("did you mean {cores}?").says("both write out");
    assert!(user.read("out").starts_with("{threads} "));
}

#[test]
fn a_lone_carriage_return_is_an_argument_only_with_null() {
    let user = User::new();
    user.write("list", "a\rb\r");
    user.run(&["echo", "::::", "list"]).exits(2).says("list, line 1").says("carriage return");
    assert_eq!(user.run(&["--null", "echo", "::::", "list"]).exits(0).output, "a\rb\r\n");
}

#[test]
fn no_message_passes_on_a_terminal_escape() {
    let user = User::new();
    let name = "x\u{1b}]0;title\u{7}\u{9b}2J\r";
    user.write("key.toml", "[[job]]\nrun = 'true'\n\"\\u001b[2J\" = 1");
    user.write("table.csv", format!("app,cores,seconds\n\"{name}x\",1,2\n"));
    user.write(&format!("{name}.txt"), "true\n");
    let lines = format!("{name}.txt");
    for arguments in [
        &["run", name][..],
        &["run", "key.toml"],
        &["run", "--timeout", name, ":::", "true"],
        &["run", "--workdir", "/proc/{}", "true", ":::", name],
        &["run", &lines],
        &["status"],
        &["status", name],
        &["data", "import", "table.csv"],
        &["data"],
        &["simulate", name],
        &[name],
    ] {
        // This makes clap write as it does to a terminal.
        let said = Running::start(user.command(arguments).env("CLICOLOR_FORCE", "1")).finish();
        let text = said.output + &said.errors;
        assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'), "{text:?}");
    }
}

#[test]
fn a_value_runs_by_no_route_that_bash_has_into_arithmetic() {
    let user = User::new();
    for (code, value) in [
        (r#"f() { for x in "$@"; do echo $((x)); done; }; f {}"#, "a"),
        ("f() { shift; echo $(($1)); }; f a {}", "a"),
        ("echo {} | while read; do echo $((REPLY + 1)); done", "a"),
        ("read n < <(echo {}); echo $((n))", "a"),
        ("f() { echo {}; }; echo $(( $(f) ))", "a"),
        ("[[ {} =~ (.*) ]]; echo $((BASH_REMATCH[1]))", "a"),
        ("mapfile -t a <<< {}; echo $((a[0]))", "a"),
        ("getopts a: o -a {}; echo $((OPTARG))", "a"),
        (": {}; echo $((_))", "a"),
        (r#"declare -a "a=({})""#, "a"),
        ("printf {} x", "-va"),
        ("c[{}]=1; declare -A c", "a"),
        ("false && declare -A c; c[{}]=1", "a"),
    ] {
        let finished = user.run(&["--", code, ":::", &format!("{value}[$(touch ran)]")]);
        assert!(!user.has("ran"), "{code}");
        finished.exits(2).says("could run");
    }
    user.run(&["n={}; eval echo $n", ":::", "a;b"]).says("a second shell");
}

#[test]
fn pipelines_with_early_readers_print_what_they_print_in_bash() {
    let user = User::new();
    user.write("tool", "#!/bin/sh\ntrap '' PIPE; seq 300000 2>/dev/null || exit 2\n");
    user.shell("chmod +x tool; seq 300000 | gzip > pipefail.gz").exits(0);
    for code in [
        "./tool | grep -q 5 && echo found || echo absent",
        "./tool | head -1",
        "for i in 1; do ./tool; done | sed s/1/2/ | head -1",
        "gzip -dc pipefail.gz | grep -q 5 && echo found || echo absent",
        "if diff <(echo a) <(echo b) | grep -Eq b; then echo changed; else echo same; fi",
    ] {
        let in_bash = user.program("bash").args(["-c", code]).output().unwrap().stdout;
        assert_eq!(user.run(&[":::", code]).exits(0).output.as_bytes(), in_bash, "{code}");
    }
    user.run(&[":::", "false | head -1"]).exits(1);
}

#[test]
fn a_job_that_opens_its_own_output_by_name_loses_none_of_it() {
    let user = User::new();
    let code = "echo header; echo {} > /dev/stdout; echo one >&2; echo two > /dev/stderr; exit 3";
    let finished = user.run(&[code, ":::", "x"]).exits(1).says("one\ntwo\n").says("status 3");
    assert_eq!(finished.output, "header\nx\n");
}

#[test]
fn a_script_whose_interpreter_is_missing_is_not_called_missing_itself() {
    let user = User::new();
    user.write("script", "#!/bin/sh\r\ntrue\r\n");
    user.shell("chmod +x script; $CORUN run ::: ./script").exits(1).says("its interpreter");
}
