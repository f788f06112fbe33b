//! Services, targets and remedies: simulated where the answer is known, and live for the mechanics.

use serde_json::Value;

use crate::user::{User, column, eventually};

/// `victim` takes 1.7 times as long beside `hog`, and nothing else slows anything.
const PAIRS: &str = "app,beside,seconds\nvictim,,100\nhog,,100\nmild,,100\n\
    victim,hog,170\nvictim,mild,100\nvictim,victim,100\nhog,victim,100\nhog,mild,100\nhog,hog,100\n\
    mild,victim,100\nmild,hog,100\nmild,mild,100\n";
const VICTIM: &str = "[[job]]\napp = 'victim'\ntarget = { slowdown = 1.2 }\n";
const HOG: &str = "[[job]]\napp = 'hog'\n";

/// The scheduler knows the table only if `flags` say so.
fn simulate(table: &str, cluster: &str, jobs: &str, flags: &str) -> Value {
    let user = User::new();
    user.write("truth.csv", table);
    user.write("cluster.toml", format!("[[node]]\nname = 'n'\n{cluster}"));
    user.write("jobs.toml", jobs);
    let words =
        format!("simulate jobs.toml --cluster cluster.toml --truth truth.csv --json {flags}");
    user.corun(&Vec::from_iter(words.split_whitespace())).exits(0).json()
}

fn events(result: &Value) -> Vec<String> {
    let text = |event: &Value| {
        format!("{} {}", event["job"].as_str().unwrap(), event["kind"].as_str().unwrap())
    };
    result["events"].as_array().unwrap().iter().map(text).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn run_time(result: &Value, app: &str) -> f64 {
    let app = result["apps"].as_array().unwrap().iter().find(|row| row["name"] == app).unwrap();
    number(&app["mean_flow"]) - number(&app["mean_wait"])
}

#[test]
fn a_neighbour_is_held_back_only_as_far_and_as_long_as_needed() {
    let result = simulate(PAIRS, "cores = 2", &format!("{VICTIM}{HOG}"), "");
    let steps = events(&result);
    assert_eq!(steps[..4], ["hog probed", "victim missed", "hog held_back", "victim met"]);
    assert!(
        steps[4..].iter().all(|step| step.starts_with("hog"))
            && steps.ends_with(&["hog released".into()]),
        "{result}"
    );
    assert!((110.0..120.0).contains(&run_time(&result, "victim")), "{result}");
    // Stopping it altogether would take 200 s.
    assert!(
        number(&result["makespan"]) < 190.0 && number(&result["target_missed"]) < 0.02,
        "{result}"
    );

    let unmanaged = simulate(PAIRS, "cores = 2", &format!("{VICTIM}{HOG}"), "--place mage-static");
    assert!(
        events(&unmanaged).is_empty() && number(&unmanaged["target_missed"]) > 0.7,
        "{unmanaged}"
    );
}

#[test]
fn noise_does_not_make_it_oscillate() {
    let jobs = format!("[defaults]\nwork = 30\n{VICTIM}{HOG}");
    let result = simulate(PAIRS, "cores = 2", &jobs, "--noise 0.05 --seeds 5");
    let changes = events(&result).into_iter().filter(|event| event == "victim missed").count();
    assert!(changes <= 6 && number(&result["target_missed"]) < 0.05, "{result}");
}

#[test]
fn an_innocent_neighbour_is_let_go() {
    let result = simulate(PAIRS, "cores = 3", &format!("{VICTIM}{HOG}[[job]]\napp = 'mild'"), "");
    assert!(run_time(&result, "mild") < 115.0 && run_time(&result, "victim") < 120.0, "{result}");
}

#[test]
fn the_guilty_are_found_among_many_in_few_tests() {
    let apps = Vec::from_iter((0..31).map(|number| format!("app{number}")));
    let (mut table, mut jobs) = ("app,beside,seconds\nvictim,,100\n".to_owned(), VICTIM.to_owned());
    for (number, app) in apps.iter().enumerate() {
        let beside = if number == 7 || number == 20 { 150 } else { 100 };
        table += &format!("{app},,60\n{app},victim,60\nvictim,{app},{beside}\n");
        jobs += &format!("[[job]]\napp = '{app}'\n");
    }
    let result = simulate(&table, "cores = 32", &jobs, "");
    let innocent = apps.iter().filter(|app| !["app7", "app20"].contains(&app.as_str()));
    let mean = innocent.map(|app| run_time(&result, app)).sum::<f64>() / 29.0;
    assert!(mean < 75.0 && number(&result["target_missed"]) < 0.04, "{mean}: {result}");
}

#[test]
fn a_phase_that_the_model_does_not_know_is_noticed_and_so_is_its_end() {
    let moody = "[[job]]\nname = 'moody'\napp = 'mild'\nsimulated = { phases = ['mild', 'hog', 'mild', 'mild'] }";
    let result =
        simulate(PAIRS, "cores = 2", &format!("{VICTIM}work = 4\n{moody}"), "--data truth.csv");
    let at = |kind: &str| {
        Vec::from_iter(
            result["events"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|event| event["kind"] == kind)
                .map(|event| number(&event["at"])),
        )
    };
    assert!((25.0..30.0).contains(&at("missed")[0]), "{result}");
    // Held to a quarter of the time throughout, it would take over 300 s.
    assert!(
        run_time(&result, "mild") < 200.0 && number(&result["target_missed"]) < 0.02,
        "{result}"
    );
}

const SERVICE: &str = "[[job]]\napp = 'victim'\nservice = true\ntarget = { ceiling = 4 }\n";

#[test]
fn a_service_is_protected_by_day_and_gives_back_by_night() {
    let jobs = format!(
        "{SERVICE}cores = 1\nsimulated = {{ latency = 1, load = [0.1, 0.55], period = 2000 }}\n{HOG}work = 40"
    );
    let result = simulate(PAIRS, "cores = 2", &jobs, "");
    let all = result["events"].as_array().unwrap();
    let is_day = |event: &&Value| number(&event["at"]) % 2000.0 >= 1000.0;
    assert!(
        all.iter().filter(|event| event["kind"] == "missed").all(|event| is_day(&event)),
        "{result}"
    );
    assert!(all.iter().any(|event| event["kind"] == "released" && !is_day(&event)), "{result}");
    assert!(number(&result["target_missed"]) < 0.01 && result["failed"] == 0.0, "{result}");
    assert_eq!(run_time(&result, "victim"), number(&result["makespan"]));
}

#[test]
fn ways_are_reserved_only_for_a_job_that_may_be_evicted() {
    let gets_ways = |victim: &str, hog: &str| {
        let paced = "app = 'victim'\ntarget = { rate = 80 }\nsimulated = { rate = 100 }";
        let jobs = format!("[[job]]\n{paced}\n{victim}\n{HOG}{hog}");
        let result = simulate(PAIRS, "cores = 16\nways = 8", &jobs, "");
        events(&result).contains(&"victim more_cache".to_owned())
    };
    let (stream, quiet) = ("cores = 1\nbandwidth = '9G/s'", "cores = 1\nbandwidth = '1M/s'");
    assert!(gets_ways(quiet, stream));
    assert!(!gets_ways(stream, quiet));
    // Cores alone do not show who evicts whom.
    assert!(gets_ways("cores = 15", "cores = 1"));
}

#[test]
fn remedies_come_least_invasive_first() {
    let has = |result: &Value, event: &str| events(result).iter().any(|seen| seen == event);
    let scaling = "app,cores,seconds\nvictim,1,100\nvictim,2,50\nhog,1,100\n";
    let busy = format!(
        "{SERVICE}cores = '1..2'\nsimulated = {{ latency = 1, load = 1.2 }}\n{HOG}cores = 1"
    );
    assert_eq!(
        events(&simulate(scaling, "cores = 3", &busy, "")),
        ["victim missed", "victim more_cores", "victim met"]
    );

    let ways = "app,ways,seconds\nvictim,1,300\nvictim,4,200\nvictim,6,105\nvictim,8,100\nhog,1,100\nhog,8,100\n";
    let paced = format!(
        "[[job]]\napp = 'victim'\ntarget = {{ rate = 80 }}\nsimulated = {{ rate = 100 }}\n{HOG}"
    );
    let result = simulate(ways, "cores = 2\nways = 8", &format!("{paced}bandwidth = '9G/s'"), "");
    assert!(has(&result, "victim more_cache") && !has(&result, "hog probed"), "{result}");
    assert!(run_time(&result, "victim") < 110.0, "{result}");

    // The scheduler believes that only the hog gains from the big core.
    let kinds =
        "app,machine,seconds\nvictim,big,100\nvictim,little,200\nhog,big,100\nhog,little,900\n";
    let mixed = "cores = [{ machine = 'big', count = 1 }, { machine = 'little', count = 1 }]";
    let result = simulate(
        kinds,
        mixed,
        &format!("{HOG}{}", paced.replace(HOG, "arrival = 1")),
        "--data truth.csv --objective slowdown",
    );
    let expected = [
        "victim missed",
        "hog probed",
        "hog made_way",
        "victim bigger_core",
        "hog released",
        "victim met",
    ];
    assert_eq!(events(&result)[..6], expected);
}

#[test]
fn a_job_moves_to_another_node_only_if_that_pays() {
    let kinds = "app,machine,seconds\nvictim,fast,100\nvictim,slow,300\nhog,fast,5\nhog,slow,900\n";
    let nodes = "cores = 1\nmachine = 'fast'\n[[node]]\nname = 'old'\ncores = 1\nmachine = 'slow'";
    let jobs = format!("{HOG}{VICTIM}arrival = 1");
    let flags = "--data truth.csv --objective slowdown --migration-cost";
    let moved = simulate(kinds, nodes, &jobs, &format!("{flags} 10s"));
    assert!(
        events(&moved).contains(&"victim other_node".into()) && run_time(&moved, "victim") < 130.0,
        "{moved}"
    );
    assert_eq!(
        events(&simulate(kinds, nodes, &jobs, &format!("{flags} 1h"))),
        ["victim missed", "victim unmet"]
    );
}

#[test]
fn a_target_that_cannot_be_met_is_reported_and_costs_the_neighbours_little() {
    let hopeless = format!(
        "[[job]]\napp = 'victim'\ntarget = {{ rate = 200 }}\nsimulated = {{ rate = 100 }}\n{HOG}"
    );
    let result = simulate(PAIRS, "cores = 2", &hopeless, "");
    assert_eq!(events(&result).iter().filter(|event| *event == "victim unmet").count(), 1);
    assert!(run_time(&result, "hog") < 115.0, "{result}");
}

#[test]
fn the_longest_job_is_not_left_on_a_slow_core() {
    let table = "app,machine,seconds\na,big,10\na,little,11\nb,big,9\nb,little,40\n";
    let mixed = "cores = [{ machine = 'big', count = 1 }, { machine = 'little', count = 1 }]";
    for (apps, makespan) in [("ab", 11.0), ("bb", 18.0), ("aabb", 21.0)] {
        let jobs = String::from_iter(apps.chars().map(|app| format!("[[job]]\napp = '{app}'\n")));
        let result = simulate(table, mixed, &jobs, "--data truth.csv");
        assert!(number(&result["makespan"]) < makespan + 1.0, "{apps}: {result}");
    }
}

#[test]
fn a_service_that_is_just_off_target_keeps_its_help_and_the_miss_is_reported() {
    let exacting = "[[job]]\napp = 'victim'\nservice = true\ntarget = { slowdown = 1.01 }\n";
    let jobs = format!("[defaults]\ncores = 1\n{exacting}{HOG}[[job]]\napp = 'mild'\nwork = 15");
    // Noise hides that so exacting a target is met again, once the hog has ended.
    for (noise, steps) in [("", 3), ("--noise 0.03", 2)] {
        let result = simulate(PAIRS, "cores = 3", &jobs, noise);
        let mut standings = events(&result);
        standings.retain(|step| step.starts_with("victim"));
        assert!(standings.len() < 12, "{noise}: {standings:?}");
        assert_eq!(standings[..steps], ["victim missed", "victim unmet", "victim met"][..steps]);
        assert!((800.0..1100.0).contains(&run_time(&result, "hog")), "{result}");
        assert!(run_time(&result, "mild") < 1650.0, "{result}");
    }
}

#[test]
fn a_job_does_not_wait_for_a_service_that_it_suits_badly() {
    let table = "app,beside,seconds\nvictim,,10\nhog,,10\nvictim,hog,40\nhog,victim,40\n";
    let jobs = format!("[[job]]\napp = 'victim'\nservice = true\n{HOG}");
    let result = simulate(table, "cores = 2", &jobs, "--data truth.csv");
    assert!((39.0..41.0).contains(&number(&result["makespan"])), "{result}");
}

#[test]
fn a_line_keeps_a_job_off_machines_that_cannot_run_it() {
    let table = "app,machine,seconds\na,big,inf\na,little,10\n";
    let nodes = "cores = 1\nmachine = 'big'\n[[node]]\nname = 'old'\ncores = 1\nmachine = 'little'";
    let mixed = "cores = [{ machine = 'big', count = 1 }, { machine = 'little', count = 1 }]";
    for (cluster, order) in [(nodes, "fcfs"), (nodes, "conservative"), (mixed, "easy")] {
        let flags = format!("--data truth.csv --order {order}");
        let result = simulate(table, cluster, "[[job]]\napp = 'a'\ncopies = 2\nrun = 'a'", &flags);
        assert!((19.9..20.1).contains(&number(&result["makespan"])), "{order}: {result}");
    }
}

#[test]
fn a_job_that_services_leave_no_place_is_refused() {
    let user = User::new();
    user.write(
        "data.csv",
        "app,beside,seconds\nserver,,10\na,,10\nb,,10\na,server,inf\nb,server,10\n",
    );
    let service = "[[job]]\napp = 'server'\nservice = true\n";
    for (cluster, jobs) in [
        ("", format!("{service}[[job]]\napp = 'a'")),
        (
            "count = 2",
            format!("{service}cores = 2\n{service}cores = 2\n[[job]]\napp = 'b'\ncores = 2"),
        ),
    ] {
        user.write("cluster.toml", format!("[[node]]\nname = 'n'\ncores = 3\n{cluster}"));
        user.write("jobs.toml", jobs);
        for command in ["plan", "simulate"] {
            user.corun(&[command, "jobs.toml", "--cluster", "cluster.toml", "--data", "data.csv"])
                .exits(2)
                .says("would never start");
        }
    }
}

#[test]
fn a_service_is_planned_to_last_as_long_as_the_others_if_that_is_known() {
    let user = User::new();
    user.write("jobs.toml", "[[job]]\napp = 'server'\nservice = true\n[[job]]\napp = 'client'");
    user.write("cluster.toml", "[[node]]\nname = 'n'\ncores = 2");
    for (timed, expected) in [("client", Some(7.0)), ("server", None)] {
        user.write("data.csv", format!("app,seconds\n{timed},7\n"));
        let plan = user.plan(&["jobs.toml", "--cluster", "cluster.toml", "--data", "data.csv"]);
        assert_eq!(plan["jobs"][0]["seconds"].as_f64().map(f64::round), expected, "{plan}");
    }
}

#[test]
fn a_few_jobs_get_the_best_kinds_even_where_no_single_swap_helps() {
    let times = [(21, 25), (47, 25), (28, 5), (11, 42), (48, 24), (50, 44)];
    let rows = times
        .iter()
        .enumerate()
        .map(|(app, (old, new))| format!("a{app},old,{old}\na{app},new,{new}\n"));
    let table = format!("app,machine,seconds\n{}", String::from_iter(rows));
    let jobs = String::from_iter((0..times.len()).map(|app| format!("[[job]]\napp = 'a{app}'\n")));
    let nodes =
        "cores = 1\ncount = 2\nmachine = 'old'\n[[node]]\nname = 'new'\ncores = 1\nmachine = 'new'";
    let result = simulate(&table, nodes, &jobs, "--data truth.csv");
    assert!(number(&result["makespan"]) < 54.1, "{result}");
}

#[test]
fn a_job_that_too_few_cores_can_run_is_refused() {
    let user = User::new();
    user.write("data.csv", "app,machine,seconds\na,big,10\na,little,inf\n");
    user.write("jobs.toml", "[[job]]\napp = 'a'\ncores = 2");
    let mixed = "cores = [{ machine = 'big', count = 1 }, { machine = 'little', count = 3 }]";
    user.write("cluster.toml", format!("[[node]]\nname = 'n'\n{mixed}"));
    for command in ["plan", "simulate"] {
        user.corun(&[command, "jobs.toml", "--cluster", "cluster.toml", "--data", "data.csv"])
            .exits(2)
            .says("cannot run at any width");
    }
}

#[test]
fn a_job_that_suits_its_neighbour_badly_does_not_flee_to_a_far_slower_machine() {
    let table = "app,machine,beside,seconds\na,fast,,10\na,slow,,100\na,fast,a,30\n";
    let nodes = "cores = 2\nmachine = 'fast'\n[[node]]\nname = 'old'\ncores = 1\nmachine = 'slow'";
    let jobs = "[[job]]\napp = 'a'\ncores = 1\n".repeat(2);
    let result = simulate(table, nodes, &jobs, "--data truth.csv");
    assert!(number(&result["makespan"]) < 21.0, "{result}");
}

#[test]
fn a_service_is_in_no_pack_that_others_wait_for() {
    let table = "app,ways,seconds\nvictim,2,200\nvictim,8,100\nhog,2,200\nhog,8,100\n";
    let jobs = format!("[[job]]\napp = 'victim'\nservice = true\n{HOG}{HOG}");
    let result = simulate(table, "cores = 2\nways = 8", &jobs, "--data truth.csv");
    assert!(number(&result["makespan"]) < 450.0, "{result}");
}

#[test]
fn targets_without_a_signal_and_services_without_room_are_refused() {
    let user = User::new();
    for (jobs, words) in [
        ("run = 'true'\ntarget = { slowdown = 1.2 }", "no signal to watch"),
        ("run = 'true'\ntarget = { ceiling = 3 }", "watch ="),
        ("run = 'true'\ntarget = { ceiling = 3, watch = 'p99' }", "no (group)"),
        ("run = 'true'\ntarget = { slowdown = 0.5 }", "from 1 up"),
        ("run = 'true'\nservice = true", "there are none"),
        ("run = 'true'\nservice = true\n[[job]]\nrun = 'false'", "too few"),
    ] {
        user.write("jobs.toml", format!("[[job]]\n{jobs}"));
        user.run(&["jobs.toml", "--max-cores", "1"]).exits(2).says(words).says("jobs.toml, line");
    }
    user.write("jobs.toml", "[[job]]\napp = 'a'\nestimate = 5\ntarget = { rate = 3 }");
    user.corun(&["simulate", "jobs.toml"]).exits(2).says("no signal to watch");
}

#[test]
fn a_service_starts_first_ends_last_and_comes_back_with_resume() {
    let user = User::new();
    user.write(
        "jobs.toml",
        "[[job]]\nname = 'client'\nafter = 'server'\nrun = 'until [ -e up ]; do sleep 0.01; done; rm up; test -e fixed'\n\
         [[job]]\nname = 'server'\nservice = true\nrun = 'echo $$ > server; touch up; exec sleep 1000'",
    );
    assert_eq!(
        column(&user.run(&["jobs.toml", "--json", "-j1"]).exits(1).json(), "status"),
        "failed succeeded"
    );
    assert!(user.await_process("server").has_ended());
    user.write("fixed", "");
    assert_eq!(
        column(&user.run(&["jobs.toml", "--json", "--resume"]).exits(0).json(), "status"),
        "succeeded succeeded"
    );
}

/// The watched job prints a high number exactly while its neighbour is not stopped.
const SUFFERING: &str = r#"
[defaults]
memory = "1M"
[[job]]
name = "hog"
run = "echo $$ > hog; until [ -e go ]; do :; done"
[[job]]
name = "victim"
target = { ceiling = 5, watch = 'lag (\d+)' }
run = '''
until [ -s hog ]; do sleep 0.01; done
until [ -e enough ]; do
    if grep -q '^State:.T' /proc/$(cat hog)/status; then echo lag 1; else echo lag 50; fi
    sleep 0.02
done'''
"#;

#[test]
fn a_live_neighbour_is_stopped_for_a_job_and_then_finishes() {
    let user = User::new();
    user.write("jobs.toml", SUFFERING);
    let run = user.start(&["jobs.toml", "--json"]);
    let hog = user.await_process("hog");
    eventually("the hog is held back", || run.errors().contains("as it slows victim"));
    eventually("it is stopped", || hog.is_stopped());
    user.write("go", "");
    user.write("enough", "");
    let result = run.finish().exits(0).json();
    assert_eq!(events(&result)[..2], ["victim missed", "hog probed"]);
}

#[test]
fn a_service_that_prints_only_for_its_client_does_not_hold_it_for_ever() {
    let user = User::new();
    user.write(
        "jobs.toml",
        r#"
[defaults]
memory = "1M"
[[job]]
name = "server"
service = true
target = { ceiling = 5, watch = 'lag (\d+)' }
run = "while sleep 0.02; do if rm request 2> /dev/null; then echo lag 50; fi; done"
[[job]]
name = "client"
run = "until [ -e go ]; do touch request; sleep 0.02; done"
"#,
    );
    let run = user.start(&["jobs.toml"]);
    eventually("the client is stopped", || run.errors().contains("client is stopped"));
    eventually("it is let go", || run.errors().contains("no longer held back"));
    user.write("go", "");
    run.finish().exits(0);
}

#[test]
fn a_job_that_is_held_back_does_not_outlive_its_master() {
    let user = User::new();
    user.write("jobs.toml", SUFFERING);
    let run = user.start(&["jobs.toml"]);
    let hog = user.await_process("hog");
    eventually("the hog is stopped", || hog.is_stopped());
    run.process().signal(rustix::process::Signal::KILL);
    eventually("it has ended", || hog.has_ended());
}

#[test]
#[ignore = "needs Debian's redis-server"]
fn the_redis_example_is_watched() {
    let user = User::new();
    let example = include_str!("../../examples/redis.toml").replace("count=100", "count=40");
    user.write("jobs.toml", example.replace("ceiling = 2.0", "ceiling = 0.0001"));
    let result = user.run(&["jobs.toml", "--json"]).exits(0).json();
    assert_eq!(column(&result, "status"), "succeeded succeeded succeeded");
    assert_eq!(events(&result)[0], "redis missed");
}
