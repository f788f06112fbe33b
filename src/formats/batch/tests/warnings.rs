//! What is accepted with a warning, and what is not worth one.

use super::*;

fn warnings(batch: Result<Batch, InputError>) -> String {
    String::from_iter(batch.unwrap().warnings.iter().map(InputError::to_string))
}

fn of_keys(keys: &str) -> String {
    warnings(load_file("jobs.toml", &format!("[[job]]\nsweep.sample = ['a', 'b']\n{keys}")))
}

#[test]
fn a_near_placeholder_gets_the_nearest_name() {
    for (code, advice) in [
        ("align {sampel}", "did you mean {sample}?"),
        ("align \"{Sample/.}.bam\"", "did you mean {sample/.}?"),
        ("align -t {threads}", "did you mean {cores}?"),
        ("align -t '{task.cpus}'", "did you mean {cores}?"),
        ("align -t {core}", "did you mean {cores}?"),
        ("align {wildcards.sample}", "did you mean {sample}?"),
        ("align {{sample}}", "did you mean {sample}?"),
        ("align {{ sample }}", "did you mean {sample}?"),
        ("align ${sample}.fq", "did you mean {sample}?"),
        ("align \"$sample\"", "did you mean {sample}?"),
        ("align {input}", "this job has {sample} {cores}"),
        ("align {}", "this job has {sample} {cores}"),
        ("align --seed {copy}", "`copies`"),
    ] {
        let said = of_keys(&format!("run = '''{code} '''"));
        assert!(said.contains("line 1") && said.contains(advice), "{code}: {said}");
    }
    for keys in [
        "run = ['align', '{smaple}']",
        "run = 'a'\nworkdir = '{smaple}'",
        "run = 'a'\nenv.A = '{smaple}'",
    ] {
        assert!(of_keys(keys).contains("did you mean {sample}?"), "{keys}");
    }
    assert!(warnings(load(&["gzip {file}", ":::", "a"])).contains("this job has {} {cores}"));
}

#[test]
fn braces_of_other_languages_get_no_warning() {
    for code in [
        "awk '{print}' {sample} | jq '{name}' | awk '{print $sample}'",
        "python3 -c \"print(f'{score} {x}')\"",
        "echo {a,b} {1..5} {a..z} ${HOME} \\{threads}; { true; }",
        "find . -exec wc {} +",
        "exec {log}>&1; git log @{u}; curl -w %{url}; docker ps -f {{.ID}}",
        "sample={sample}; echo $sample",
    ] {
        assert_eq!(of_keys(&format!("run = '''{code} '''")), "", "{code}");
    }
}

#[test]
fn jobs_that_overwrite_one_file_get_a_warning() {
    let said = |code| warnings(load(&[code, ":::", "a/x", "b/x"]));
    for code in
        ["wc {} > out", "wc {} 2>'out'", "(wc {}) &> out", "cd data; wc {} >| out", "wc {} > {/}"]
    {
        assert!(said(code).contains("`a/x` and `b/x` both write"), "{code}");
    }
    for code in [
        "wc {} > {}.out 2>&1; wc {} > {}.out",
        "wc {} >> out 2> /dev/null",
        "cd {//} && wc x > out",
        "cd $(mktemp -d); wc {} > out",
        "wc {} > out.$$",
        "[[ {} > b ]] && (( 2 > 1 )) && awk '$1 > 3' {}",
    ] {
        assert_eq!(said(code), "", "{code}");
    }
    assert_eq!(of_keys("run = 'a > out'\nworkdir = '{sample}'"), "");
    let ordered = "[[job]]\nname = 'a'\nrun = 'a > out'\n[[job]]\nrun = 'b > ./out'";
    assert!(warnings(load_file("jobs.toml", ordered)).contains("line 4"));
    assert_eq!(warnings(load_file("jobs.toml", &format!("{ordered}\nafter = 'a'"))), "");
}

#[test]
fn a_value_in_code_for_a_second_shell_gets_a_warning_unless_it_is_that_code() {
    for (code, value, is_warned) in [
        ("sh -c 'wc {}'", "a;b", true),
        ("eval \"wc {}\"", "a;b", true),
        ("sh -c 'wc {}'", "a.txt", false),
        ("sh -c '{}'", "a;b", false),
        ("sh -c 'wc \"$1\"' sh {}", "a;b", false),
    ] {
        assert_eq!(
            warnings(load(&[code, ":::", value])).contains("second shell"),
            is_warned,
            "{code}"
        );
    }
}

#[test]
fn a_job_can_leave_the_default_sweep_whole_or_by_name() {
    for (keys, count) in [("", 6), ("sweep = {}", 1), ("sweep = false", 1), ("sweep.size = []", 2)]
    {
        let text = format!(
            "[defaults]\nsweep = {{ t = [1, 2], size = [1, 2, 3] }}\n[[job]]\nrun = 'a'\n{keys}"
        );
        assert_eq!(load_file("jobs.toml", &text).unwrap().jobs.len(), count, "{keys}");
    }
    assert!(load_file("jobs.toml", "[[job]]\nrun = 'a'\nsweep.size = []").is_err());
}
