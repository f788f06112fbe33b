//! Whole batches, checked against bash and GNU parallel where those have a say.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::{fs, process};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::model::Widths;

mod grammar;
mod pipes;
mod warnings;
mod widths;

fn load_words(words: &[OsString], variables: &[(&str, &str)]) -> Result<Batch, InputError> {
    let mut surroundings = Surroundings::current(None).unwrap();
    surroundings.variables.retain(|name, _| name == "PATH");
    surroundings
        .variables
        .extend(variables.iter().map(|(name, value)| (name.into(), value.into())));
    let (defaults, rules) = Default::default();
    Request { defaults, rules, after: &[], surroundings: surroundings.into() }.load_words(words)
}

fn load(words: &[&str]) -> Result<Batch, InputError> {
    load_words(&Vec::from_iter(words.iter().map(OsString::from)), &[])
}

fn load_file(name: &str, contents: &str) -> Result<Batch, InputError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, contents).unwrap();
    load_words(&[path.into()], &[])
}

fn line(command: &str) -> Batch {
    load(&[":::", command]).unwrap()
}

fn output(spec: &JobSpec) -> Vec<u8> {
    let Command { arguments, environment, .. } = spec.command(Cores(3));
    let mut process = process::Command::new(&arguments[0]);
    process.args(&arguments[1..]).envs(environment).output().unwrap().stdout
}

fn variable(batch: &Batch, width: u32, name: &str) -> Option<String> {
    let environment = batch.specs[JobId(0)].command(Cores(width)).environment;
    environment.into_iter().rfind(|(key, _)| key == name).map(|pair| pair.1.into_string().unwrap())
}

fn awkward_value() -> impl Strategy<Value = Vec<u8>> {
    let pieces: Vec<&[u8]> =
        "' \" \\ $ ` \n \t * ~ # ; & | ( ) < > ! , = {} {cores} $(id) $x a 1 é"
            .split(' ')
            .map(str::as_bytes)
            .chain([&b" "[..], b"\xff", b"\x01"])
            .collect();
    prop::collection::vec(prop::sample::select(pieces), 0..6).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_value_reaches_the_program_unchanged(value in awkward_value()) {
        for template in [
            "printf %s. {}",
            "env printf %s. {}",
            "printf %s '{}.'",
            "env printf %s \"{}.\"",
            "printf %s \"$unset{}.\"",
            "printf %s. $unset{}>&1",
            "printf %s \"$(printf %s. {})\" # it's {cores}",
            "printf %s \"$(printf %s \"$(printf %s '{}.')\")\"",
        ] {
            let words = [template.into(), ":::".into(), OsString::from_vec(value.clone())];
            let batch = load_words(&words, &[]).unwrap();
            let expected = [&value[..], b"."].concat();
            prop_assert_eq!(output(&batch.specs[JobId(0)]), expected, "{}", template);
        }
    }
}

#[test]
fn places_that_quotes_do_not_protect_take_only_plain_values() {
    for template in ["echo `echo {}`", "echo $(({} + 1))", "cat <<END\n{}\nEND", "echo ${x:-{}}"] {
        assert!(load(&[template, ":::", "a;b"]).is_err(), "{template}");
        assert!(load(&[template, ":::", "12"]).is_ok(), "{template}");
    }
}

#[test]
fn other_braces_are_refused_or_left_alone() {
    for foreign in ["{= s/a/b/ =}", "{1=$_++=}", "{+.}", "{..}", "{##}", "{3}", "{0}"] {
        assert!(load(&["echo", foreign, ":::", "a", ":::", "b"]).is_err(), "{foreign}");
    }
    let kept = "echo ${1} ${HOME} {a,b} {1..5} | awk '{print $1}'";
    assert_eq!(load(&[kept, ":::", "x"]).unwrap().specs[JobId(0)].display(), format!("{kept} x"));
    let batch = load_file("jobs", "# note\r\n\r\nfind -exec x {} +\r\n").unwrap();
    assert_eq!(Vec::from_iter(batch.specs.values().map(JobSpec::display)), ["find -exec x {} +"]);
}

#[test]
fn only_commands_that_need_a_shell_get_one() {
    let program = |batch: Batch| batch.specs[JobId(0)].command(Cores::ONE).arguments.remove(0);
    assert_eq!(program(line("true")), "true");
    assert_eq!(program(line("ls -d 'a b' {cores}")), "ls");
    for command in ["echo a", "A=1 ls", "ls *", "ls ~", "ls | ls", "ls 'a", "no-such-program"] {
        assert_eq!(program(line(command)), "bash", "{command}");
    }
    let function = [("BASH_FUNC_ls%%", "() { :; }")];
    assert_eq!(program(load_words(&[":::".into(), "ls".into()], &function).unwrap()), "bash");
    assert_eq!(output(&line("false | true; echo $?").specs[JobId(0)]), b"1\n");
}

#[test]
fn apps_look_through_wrappers() {
    for (command, app) in [
        ("cd x && A=1 nice -n 5 taskset -c 0 /usr/bin/xz -9 a", "xz"),
        ("mpirun --mca btl self -n 4 lmp -in melt", "lmp"),
        ("time python3 -u tools/eigh.py 100", "python3 eigh.py"),
        ("python3 -m http.server", "python3 http.server"),
        ("sort a 2>&1 | gzip > b", "sort|gzip"),
    ] {
        assert_eq!(&line(command).apps[AppId(0)], app);
    }
    for (words, count) in [
        ([":::", "sh -c 'sleep 1'", "sh -c 'gzip a'", "sh -c 'gzip a'"], 2),
        (["python3 -c 'print({})'", ":::", "1", "2"], 1),
        (["python3 {}", ":::", "a.py", "b.py"], 2),
        (["sh -c {}", ":::", "ls", "id"], 2),
    ] {
        assert_eq!(load(&words).unwrap().apps.len(), count, "{words:?}");
    }
}

#[test]
fn input_counts_what_is_read_and_not_what_is_written() {
    let folder = tempfile::tempdir().unwrap();
    for (name, size) in [("a", 1), ("b", 10), ("c", 100), ("out", 1000), ("tool.py", 10_000)] {
        fs::write(folder.path().join(name), vec![0; size]).unwrap();
    }
    let command = "python3 tool.py a a --with=b -o out . < c > out";
    let batch = line(&format!("cd '{}' && {command}", folder.path().display()));
    assert_eq!(batch.jobs[JobId(0)].input, Some(Bytes(111)));
}

#[test]
fn fingerprints_are_unique_and_survive_edits() {
    let prints = |values: &[&str]| -> Vec<_> {
        let batch = load(&[&["gzip", ":::"], values].concat()).unwrap();
        batch.jobs.values().map(|job| job.fingerprint).collect()
    };
    let (before, after) = (prints(&["a", "b", "a"]), prints(&["c", "b", "a", "d", "a"]));
    assert_eq!(before, [after[2], after[1], after[4]]);
    assert_ne!(before[0], before[2]);
}

#[test]
fn job_files_expand_sweeps_and_link_them() {
    let text = r#"
        [[job]]
        name = "make-{n}"
        run = '''cat <<END
        [[job]]
        END'''
        sweep = { n = [1, 2] }
        [[job]]
        name = "use"
        run = ["printenv", "N"]
        after = "make-{n}"
        copies = 2
        sweep.n = [1, 2]
        [job.env]
        N = "{n}/{copy}/{cores}"
        [[job]]
        run = "true"
        after = ["use", "make-{n}"]
        retries = 0
        [defaults]
        retries = 3
    "#;
    let batch = load_file("jobs.TOML", text).unwrap();
    assert_eq!(batch.specs[JobId(4)].name, "use[n=2,copy=1]");
    assert_eq!(output(&batch.specs[JobId(4)]), b"2/1/3\n");
    assert_eq!(batch.jobs[JobId(4)].after, [JobId(1)]);
    assert_eq!(batch.jobs[JobId(6)].after, [0, 1, 2, 3, 4, 5].map(JobId));
    assert_eq!((batch.jobs[JobId(0)].retries, batch.jobs[JobId(6)].retries), (3, 0));
}

#[test]
fn bad_job_files_are_refused_with_line_and_remedy() {
    for (keys, line, words) in [
        ("timout = 1", 6, "`timeout`"),
        ("cwd = 'x'", 6, "`workdir`"),
        ("cores = 0", 6, "from 1 up"),
        ("work = -1", 6, "above zero"),
        ("memory = 4", 6, "4G"),
        ("memory = 4G", 6, "quotes"),
        ("after = 'frist'", 6, "`first`"),
        ("name = 'first'", 4, "also named"),
        ("name = 'first'\ncopies = 2", 4, "also named"),
        ("name = 'b'\nafter = 'b'", 4, "`b` after `b`"),
        ("copies = 1000000\nsweep.a = [1, 2]", 4, "1,000,000"),
    ] {
        let text = format!("[[job]]\nname = 'first'\nrun = 'a'\n[[job]]\nrun = 'b'\n{keys}");
        let error = load_file("jobs.toml", &text).unwrap_err();
        assert_eq!(error.origin.line, Some(line), "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn arrival_estimate_and_owner_fill_the_job() {
    let text = "[[job]]\napp = 'a'\narrival = '1m'\nestimate = 5\ntimeout = 9\nowner = 'ada'\n\
        [[job]]\napp = 'b'\narrival = 0\ntimeout = 9\n[[job]]\napp = 'c'";
    let batch = load_file("jobs.toml", text).unwrap();
    let times = Vec::from_iter(batch.jobs.values().map(|job| (job.arrival.0, job.estimate.0)));
    assert_eq!(times, [(60.0, 5.0), (0.0, 9.0), (0.0, f64::INFINITY)]);
    assert_eq!(Vec::from_iter(batch.specs.values().map(JobSpec::owner)), [Some("ada"), None, None]);
}

#[test]
fn a_synthetic_job_takes_its_widths_work_and_fingerprint_from_its_structure() {
    let job = |keys: &str, seed: u32| {
        let structure = "fewest_cores = 2, most_cores = 8, total_units = 10, unit_time = 2";
        let text = format!("[[job]]\n{keys}\nsynthetic = {{ {structure}, seed = {seed} }}");
        load_file("jobs.toml", &text).unwrap().jobs[JobId(0)].clone()
    };
    let plain = job("", 1);
    assert_eq!((plain.widths, plain.work), (Widths::Range(Cores(2), Cores(8)), Some(20.0)));
    assert!(plain.scalable && !job("cores = 4", 1).scalable);
    assert_eq!(job("cores = [1, 2, 4, 16]", 1).widths, Widths::Listed([Cores(2), Cores(4)].into()));
    assert_eq!(plain.fingerprint, job("arrival = 3", 1).fingerprint);
    assert_ne!(plain.fingerprint, job("", 2).fingerprint);
}

#[test]
fn a_flawed_structure_names_its_line() {
    for (keys, line, expected) in [
        ("arrival = -1", 2, "from zero up"),
        ("[job.synthetic]\nunit_time = 1\nP_u = 4", 4, "did you mean `most_cores`?"),
        ("[job.synthetic]\nunit_time = 0", 3, "bad `unit_time`"),
        ("synthetic = { unit_time = [1, 2], phase_units = [1, 2, 3] }", 2, "lists 2 phases"),
        ("synthetic = { unit_time = 1, most_barriers = 100_000 }", 2, "100,000 phases"),
        ("synthetic = { unit_time = 1, phase_units = 1e8, unit_time_deviation = 1 }", 2, "vary"),
        ("run = 'true'\nsynthetic = { unit_time = 1 }", 3, "place of `run`"),
        ("cores = 4\nsynthetic = { unit_time = 1, most_cores = 2 }", 1, "no width"),
    ] {
        let error = load_file("jobs.toml", &format!("[[job]]\n{keys}")).unwrap_err();
        assert!(error.origin.line == Some(line) && error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn lines_share_a_recipe_unless_their_commands_change_it() {
    let batch = load_file("jobs", "echo a\necho b\nsrun -N2 solver\necho c\n").unwrap();
    let specs = Vec::from_iter(batch.specs.values());
    assert!(Arc::ptr_eq(&specs[0].recipe, &specs[1].recipe));
    let distributed = Vec::from_iter(specs.iter().map(|spec| spec.is_distributed()));
    assert_eq!(distributed, [false, false, true, false]);
    assert_eq!([output(specs[0]), output(specs[1]), output(specs[3])], [b"a\n", b"b\n", b"c\n"]);
}
