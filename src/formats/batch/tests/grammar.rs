//! Values in every construct of bash, judged by bash.

use super::*;

/// Words that expand to the value and a full stop, in which `@` is the placeholder or such a word.
const WORDS: [&str; 11] = [
    "\"$(printf %s. @)\"",
    "\"$(case a in a|b) printf %s. @;; esac)\"",
    "\"$(v=@; printf %s. \"$v\")\"",
    "\"$( # it's (\nprintf %s. @)\"",
    "\"$(cat <(printf %s. @))\"",
    "\"$(cat <<'E' >/dev/null\n) \" '\nE\nprintf %s. @)\"",
    "\"$(a=(1 @); printf %s. \"${a[1]}\")\"",
    "\"$(f() { printf %s. @; }; f)\"",
    "\"$(for v in @; do printf %s. \"$v\"; done)\"",
    "\"$([[ a =~ ^(a|b)$ && $((1 << 2)) > 3 ]] && printf %s. @)\"",
    "\"$(declare -A m; m[k@]=1; for k in \"${!m[*]}\"; do printf %s. \"${k#k}\"; done)\"",
];

/// In each of these, bash may run a command that is in the value, however that is quoted.
const EVALUATING: [&str; 36] = [
    "a[@]=1",
    "a[1 + @]+=1",
    "b=1 a[@]=1",
    "a=([@]=1)",
    "echo $[ @ ]",
    "echo \"$(( @ ))\"",
    "(( @ ))",
    "for ((i = @; 0;)); do :; done",
    "echo ${a[@ + 0]}",
    "v=abc; echo ${v:@}",
    "let @",
    "builtin let n=@",
    "[[ @ -eq 1 ]]",
    "[[ 1 = 1 && ( 1 -lt @ ) ]]",
    "[[ -v @ ]]",
    "test -v @",
    "a=(1); unset @",
    "read -r @ <<< 1",
    "printf -v @ 1",
    "declare @=1",
    "f() { local -i n=@; }; f",
    "declare -n r=@; echo $r",
    "declare -a list=@",
    "declare -i n; n=@",
    "n=@; m=$n; echo $((m + 1))",
    "for n in @; do [[ $n -gt 1 ]]; done",
    "n=@; echo ${!n}",
    "read n <<< @; ((n))",
    "echo @ | while read -r n; do ((n)); done",
    "printf -v n %s @; ((n))",
    "set -- 1 @; echo $(($2))",
    "f() { local n=$1; ((n)); }; f @",
    "n=$(basename @ .txt); [[ $n -gt 1 ]]",
    "OPTIND=@",
    "echo >&@",
    "trap 'echo '@ EXIT",
];

const COMMANDS: [&str; 4] = ["$(touch ran)", "a[$(touch ran)]", "(`touch ran`)", "x; touch ran"];

fn with_value(template: &str, value: &[u8]) -> Result<Batch, InputError> {
    load_words(&[template.into(), ":::".into(), OsString::from_vec(value.to_vec())], &[])
}

/// Whether the program makes the file `ran`.
fn runs_a_command(arguments: &[OsString]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let mut program = process::Command::new(&arguments[0]);
    program.args(&arguments[1..]).current_dir(&folder).output().unwrap();
    folder.path().join("ran").exists()
}

proptest! {
    #![proptest_config(Config {
        cases: 150,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_value_comes_through_any_nest_of_constructs(
        nest in prop::collection::vec(prop::sample::select(&WORDS[..]), 1..4),
        placeholder in prop::sample::select(&["{}", "'{}'", "\"{}\""][..]),
        value in awkward_value(),
    ) {
        let word = nest.iter().fold(placeholder.to_owned(), |word, outer| outer.replacen('@', &word, 1));
        let batch = with_value(&format!("printf %s {word} | cat"), &value).unwrap();
        let expected = [value, vec![b'.'; nest.len()]].concat();
        prop_assert_eq!(output(&batch.specs[JobId(0)]), expected, "{}", word);
    }

    #[test]
    fn no_value_that_is_accepted_runs_a_command(
        statement in prop::sample::select(&EVALUATING[..]),
        around in prop::sample::select(&["@", "if :; then @; fi", ": \"$(@)\"", "{ @; } | cat"][..]),
        placeholder in prop::sample::select(&["{}", "'{}'", "\"{}\""][..]),
        command in prop::sample::select([&COMMANDS[..], &["touch ran", "1 + 1"]].concat()),
    ) {
        let template = around.replacen('@', &statement.replacen('@', placeholder, 1), 1);
        if let Ok(batch) = with_value(&template, command.as_bytes()) {
            let arguments = batch.specs[JobId(0)].command(Cores::ONE).arguments;
            prop_assert!(!runs_a_command(&arguments), "{:?}", arguments);
        }
    }

    #[test]
    fn no_code_makes_the_parser_panic(code in r#"([ \n(){}\[\]$`'"\\<>|&;#=a-]|\{\}|case |in |<<a|\[\[ ){0,24}"#) {
        if let Ok(batch) = with_value(&code, b"a") {
            batch.specs[JobId(0)].command(Cores::ONE);
        }
    }
}

#[test]
fn whatever_bash_would_run_is_refused_and_a_number_is_not() {
    for statement in EVALUATING {
        let template = statement.replacen('@', "{}", 1);
        for command in COMMANDS {
            assert!(with_value(&template, command.as_bytes()).is_err(), "{template} {command}");
        }
        assert!(with_value(&template, b"12").is_ok(), "{template}");
    }
    // The versions of bash differ in a few of them.
    let is_exploitable = |statement: &&str| {
        let codes = COMMANDS.map(|command| statement.replacen('@', &format!("'{command}'"), 1));
        codes.into_iter().any(|code| runs_a_command(&["bash".into(), "-c".into(), code.into()]))
    };
    assert!(EVALUATING.into_iter().filter(is_exploitable).count() >= 24);
}

#[test]
fn a_value_beside_arithmetic_is_still_text() {
    for template in [
        "[[ $(wc -l < {}) -gt 3 && -f {} ]]",
        "n=$(wc -l < {}); echo $((n + 1))",
        "f={}; echo ${f:0:3} $((${#f} + 1)); unset f",
        "f={}; trap 'rm \"$f\"' EXIT",
        "f() { local name={}; export OUT={}; }; f",
        "f() { wc \"$1\"; echo $(($2 + 1)); }; f {} 1",
        "echo {}; n=$(echo {} | wc -c); cat {} | while read n; do ((n)); done",
        "read -r -p {} line < {}",
        "[ {} -eq 1 ]; echo a[{}]",
        "cat <<END\ntext\nEND\nwc {}",
    ] {
        assert!(with_value(template, b"a (1).txt").is_ok(), "{template}");
    }
}

#[test]
fn code_that_cannot_be_followed_is_named_as_the_cause() {
    for template in ["echo 'a {}".to_owned(), format!("echo {}{{}}", "$( ".repeat(100_000))] {
        assert!(with_value(&template, b"a b").unwrap_err().problem.contains("syntax"));
    }
}
