//! When a pipeline fails.

use super::*;

fn outcome(batch: &Batch) -> (String, i32) {
    let Command { arguments, environment, .. } = batch.specs[JobId(0)].command(Cores::ONE);
    let mut process = process::Command::new(&arguments[0]);
    let output = process.args(&arguments[1..]).envs(environment).output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), output.status.code().unwrap())
}

#[test]
fn a_reader_that_leaves_early_means_what_it_means_in_plain_bash() {
    for code in [
        "yes | head -n 1",
        "seq 1000000 | grep -q 5 && echo found || echo absent",
        "if ! yes | cat | grep -q y; then echo absent; fi",
        "set -e; first=$(yes | head -n 1); echo $first `yes | sed 1q`; x=`yes | sed 1q`",
        "set -e; while :; do echo y; done |& head -n 2; echo after",
        "set -e; { false; echo unseen; } | cat || :; for n in 1 2; do yes $n | head -n 1; done",
        "f() { yes | head -n 1; }; time f && case a in a|b) yes | head -n 1;; esac",
        "cat - /dev/zero <<END | # a | b\ntext | more\nEND\nhead -n 1",
        "false; echo $? | cat; [[ a =~ a|b ]] && echo 'a | b' $((1 | 2))",
        "sleep 0.2 & jobs -r | wc -l; wait",
        "seq 1000000 | xargs -n 1000 echo | head -c 1",
        "yes | head -n 1; exit 7",
    ] {
        let plain = process::Command::new("bash").args(["-c", code]).output().unwrap();
        let expected = (String::from_utf8(plain.stdout).unwrap(), plain.status.code().unwrap());
        assert_eq!(outcome(&line(code)), expected, "{code}");
    }
}

#[test]
fn a_stage_that_fails_of_itself_fails_its_pipeline() {
    for (code, status) in [
        ("false | gzip", 1),
        ("exit 3 | true", 3),
        ("set -e; { sh -c 'exit 6'; exit 0; } | cat", 6),
        ("yes | (head -n 1; exit 4) | cat", 4),
        ("false | cat && exit 0; exit 5", 5),
        ("xargs false < /dev/null | head -n 1", 123),
        ("sh -c 'kill -KILL $$' | head -n 1", 137),
        ("true | sh -c 'kill -PIPE $$'", 141),
        ("set -o pipefail; yes | head -n 1", 141),
        ("yes | head -n 1; exit ${PIPESTATUS[0]}", 141),
        ("set +o pipefail; false | cat", 0),
    ] {
        let code = format!("{{ {code}; }} > /dev/null");
        assert_eq!(outcome(&line(&code)).1, status, "{code}");
    }
    let lenient = load_file("jobs.toml", "[[job]]\nrun = 'false | cat'\npipefail = false");
    assert_eq!(outcome(&lenient.unwrap()).1, 0);
}

#[test]
fn exported_functions_are_treated_as_the_code_that_calls_them() {
    let functions = [
        ("BASH_FUNC_top%%", "() { yes | head -n 1 && first-of; }"),
        ("BASH_FUNC_first-of%%", "() { seq 1000000 | head -n 1\n}"),
        ("BASH_FUNC_broken%%", "() { false | cat; }"),
    ];
    let run = |code: &str| outcome(&load_words(&[":::".into(), code.into()], &functions).unwrap());
    assert_eq!(run("top"), ("y\n1\n".to_owned(), 0));
    assert_eq!(run("broken").1, 1);
}
