//! What is read off a command about its ranks, workers and threads.

use super::*;

#[test]
fn literal_counts_fix_the_width() {
    for (command, width) in [
        ("mpirun -np 4 lmp", Some(4)),
        ("OMP_NUM_THREADS=2 mpirun -n 3 lmp", Some(6)),
        ("export OMP_NUM_THREADS=3; ./solve", Some(3)),
        ("tar c . | xz -T4", Some(4)),
        ("sh -c 'make -j 5'", Some(5)),
        ("gmx mdrun -ntmpi 2 -ntomp 4", Some(8)),
        ("head -n 4 a | sort -n -T 4", None),
        ("xz -T0 a", None),
        ("mpirun -n {cores} lmp -n 4", None),
    ] {
        let expected = width.map_or(Widths::ANY, |width| Widths::exactly(Cores(width)));
        assert_eq!(line(command).jobs[JobId(0)].widths, expected, "{command}");
    }
    let mut batch = line("make -j64");
    batch.fit(&[crate::model::Node { cores: Cores(2), ..Default::default() }]).unwrap();
    assert_eq!(batch.jobs[JobId(0)].widths, Widths::exactly(Cores(2)));
    let mut stated = load_file("a.toml", "[[job]]\nrun = 'make'\ncores = 64").unwrap();
    assert!(stated.fit(&[crate::model::Node { cores: Cores(2), ..Default::default() }]).is_err());
}

#[test]
fn ranks_are_not_threads_and_the_users_count_wins() {
    for (command, threads) in [
        ("python3 a.py", Some("8")),
        ("mpirun -n {cores} a", Some("1")),
        ("mpirun -n 2 a", Some("4")),
        ("gmx mdrun -ntomp 2", Some("2")),
        ("gmx mdrun -nt {cores}", None),
        ("OMP_NUM_THREADS=2 a", None),
    ] {
        for name in ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"] {
            assert_eq!(variable(&line(command), 8, name).as_deref(), threads, "{command}");
        }
    }
    let batch = load_words(&[":::".into(), "a".into()], &[("OMP_NUM_THREADS", "2")]).unwrap();
    assert_eq!(variable(&batch, 8, "OPENBLAS_NUM_THREADS"), None);
}

#[test]
fn a_width_that_may_count_processes_gives_each_one_thread() {
    for (command, threads) in [
        ("python3 fit.py --n-jobs {cores}", 1),
        ("python3 fit.py n_jobs={cores}", 1),
        ("python3 -c 'Pool({cores}).map(f, x)'", 1),
        ("python3 - <<END\nParallel(n_jobs={cores})\nEND", 1),
        ("python3 -m pytest -n {cores}", 1),
        ("./unknown {cores}", 1),
        ("./unknown --workers=$CORUN_CORES", 1),
        ("N_JOBS=${CORUN_CORES} ./unknown", 1),
        ("ls | xargs -P{cores} -n1 ./work", 1),
        ("sh -c 'make -kj{cores}'", 1),
        ("sh -c 'make -j \"$1\"' sh {cores}", 1),
        ("make -j`nproc`", 1),
        ("mpirun -n $(nproc) lmp", 1),
        ("mpirun lmp", 1),
        ("parallel ./work ::: a b", 1),
        ("pytest -n auto", 1),
        ("python3 fit.py --n-jobs -1", 1),
        ("python3 fit.py --n-jobs 2", 4),
        ("make -j4", 2),
        ("mpirun -n 2 ./unknown --workers 2", 2),
        ("./unknown --threads {cores}", 8),
        ("python3 -c 'torch.set_num_threads({cores})'", 8),
        ("sh -c './solver | xz -T{cores}'", 8),
        ("pigz --processes 4", 8),
        ("echo {cores}; ./solver -o runs/{cores} -l on-{cores}.log > {cores}", 8),
    ] {
        for name in ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"] {
            assert_eq!(variable(&line(command), 8, name), Some(threads.to_string()), "{command}");
        }
    }
    for (keys, threads) in [
        ("run = 'make'\nenv.MAKEFLAGS = '-j{cores}'", "1"),
        ("run = 'solver'\nenv.JULIA_NUM_THREADS = '{cores}'", "8"),
        ("run = 'solver'\nparallelism = 'processes'", "1"),
        ("run = 'solver'\nparallelism = 'ranks'", "1"),
        ("run = 'make -j{cores} && ./solver'\nparallelism = 'threads'", "8"),
    ] {
        let batch = load_file("jobs.toml", &format!("[[job]]\n{keys}")).unwrap();
        assert_eq!(variable(&batch, 8, "OMP_NUM_THREADS").unwrap(), threads, "{keys}");
    }
    let error = load_file("jobs.toml", "[[job]]\nrun = 'a'\nparallelism = 'mpi'").unwrap_err();
    assert!(error.origin.line == Some(3) && error.to_string().contains("ranks"), "{error}");
}

#[test]
fn a_launcher_without_a_count_gets_a_slot_for_each_rank_that_fits() {
    for (command, slots) in [("mpirun lmp", "8"), ("OMP_NUM_THREADS=2 mpirun lmp", "4")] {
        let batch = line(command);
        assert_eq!(variable(&batch, 8, "OMPI_MCA_orte_set_default_slots").unwrap(), slots);
        assert!(batch.jobs[JobId(0)].scalable && !batch.jobs[JobId(0)].widths.is_fixed());
    }
}

#[test]
fn an_inherited_count_is_reported_only_where_it_changes_a_jobs_threads() {
    let one = ("OMP_NUM_THREADS", "1");
    for (command, inherited, expected) in [
        ("solver", &[one][..], 1),
        ("solver", &[one, ("MKL_NUM_THREADS", "64")], 2),
        ("mpirun -n {cores} solver", &[("OMP_NUM_THREADS", "64")], 1),
        ("mpirun -n {cores} solver", &[one], 0),
        ("OMP_NUM_THREADS={cores} solver", &[one], 0),
        ("solver --threads 1", &[one], 0),
        ("solver", &[one, ("CORUN_THREADS", "1"), ("CORUN_CORES", "8")], 0),
    ] {
        let batch = load_words(&[":::".into(), command.into()], inherited).unwrap();
        assert_eq!(batch.overruling_variables().len(), expected, "{command} {inherited:?}");
    }
}

#[test]
fn a_number_under_a_likely_label_is_what_a_command_seems_to_ask_for() {
    for (command, asked) in [
        ("mpirun -n 4 lmp", Some(4)),
        ("blast --cpus=16 -e 100", Some(16)),
        ("align -t8 reads-64.fq", Some(8)),
        ("python3 -c 'fit(n_jobs=6, steps=500)'", Some(6)),
        ("solver --job-id 17 --size 64 -t 3600 -j {cores}", None),
    ] {
        assert_eq!(line(command).specs[JobId(0)].apparent_width(), asked.map(Cores), "{command}");
    }
}

#[test]
fn only_a_job_whose_width_is_a_choice_of_sleeping_threads_may_stretch() {
    for (keys, expected) in [
        ("run = 'xz -T{cores}'", true),
        ("run = 'make -j{cores}'", true),
        ("app = 'solver'\ncores = '1..8'", true),
        ("synthetic = { unit_time = 1, most_cores = 8 }", true),
        ("run = 'solver {cores}'\nenv = { OMP_WAIT_POLICY = 'PASSIVE' }", true),
        ("run = 'solver'\nparallelism = 'threads'", true),
        ("run = 'solver'", false),
        ("run = 'solver'\ncores = '1..8'", false),
        ("run = 'solver {cores}'\nparallelism = 'ranks'", false),
        ("run = 'xz -T{cores}'\ncores = 4", false),
        ("run = 'mpirun -n {cores} lmp'", false),
        ("run = 'srun solver {cores}'", false),
        ("run = 'gmx mdrun -nt {cores}'", false),
        ("run = 'solver {cores}'\nnodes = 2", false),
        ("run = 'solver {cores}'\nservice = true", false),
        ("run = 'solver {cores}'\nenv = { OMP_WAIT_POLICY = 'ACTIVE' }", false),
        ("run = 'GOMP_SPINCOUNT=infinite solver {cores}'", false),
    ] {
        let batch = load_file("jobs.toml", &format!("[[job]]\n{keys}")).unwrap();
        assert_eq!(batch.jobs[JobId(0)].may_stretch, expected, "{keys}");
    }
    let words = [":::".into(), "solver {cores}".into()];
    let inheriting = load_words(&words, &[("KMP_BLOCKTIME", "200")]).unwrap();
    assert!(!inheriting.jobs[JobId(0)].may_stretch);
}

#[test]
fn a_count_of_processes_takes_no_threads_from_another_part_of_the_command() {
    // `@` prints its threads, and ignores its arguments.
    for (code, expected) in [
        ("@ --workers 3 && @", "1 3"),
        ("@; @ {cores} | cat; echo $OMP_NUM_THREADS", "3 1 3"),
        ("for n in 1 2; do echo a | xargs -P{cores} @; @ > /dev/stdout; done | cat", "1 3 1 3"),
        ("@ --workers $(nproc) && @ --workers 1 && @", "1 3 3"),
        ("export JOBS={cores}; @ --workers 3; @", "1 1"),
        ("@ --workers 3 & wait; @", "1 1"),
        ("f() { @; }; f {cores}; @", "1 1"),
        ("export OMP_NUM_THREADS=2; @ --workers 3; @", "2 2"),
    ] {
        let batch =
            line(&code.replace('@', "awk 'BEGIN { print ENVIRON[\"OMP_NUM_THREADS\"] }' x"));
        let printed = String::from_utf8(output(&batch.specs[JobId(0)])).unwrap();
        assert_eq!(printed.trim().replace('\n', " "), expected, "{code}");
    }
    assert_eq!(variable(&line("make -j8 && ./solver"), 8, "OMP_NUM_THREADS").unwrap(), "8");
    assert_eq!(variable(&line("cd a && make -j8; echo"), 8, "OMP_NUM_THREADS").unwrap(), "1");
}
