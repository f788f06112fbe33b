//! Pages and traces.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::user::{AWAIT_GO, Running, User};

const HOSTILE: [&str; 4] = [
    "</title></svg><script>alert(1)</script>",
    "\"><img src=x onerror=alert(1)>",
    "]]>&amp;<!--\u{202e}\u{1b}[31m",
    "長い名前長い名前長い名前長い名前長い名前長い名前長い名前長い名前長い名前長い名前",
];
const MOST_BYTES: usize = 5_000_000;
const PAGES: [&str; 5] = ["run.html", "profile.html", "plan.html", "match.html", "simulate.html"];

/// Each command's page, with hostile names for jobs, apps, nodes and the machine.
fn draw_every_page(user: &User) {
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let (mut jobs, mut nodes) = (String::new(), String::new());
    let mut table = "app,cores,ways,beside,seconds\n".to_owned();
    for (index, name) in HOSTILE.into_iter().enumerate() {
        // Other files refuse some of the letters that a job's name may have.
        let app = name.replace([';', '\u{1b}'], "");
        let (name, plain, cell) = (json!(name), json!(app), quoted(&app));
        jobs += &format!("[[job]]\nname = {name}\napp = {plain}\nrun = 'sleep 0.1{index}'\n");
        nodes += &format!("[[node]]\nname = {plain}\ncores = 2\nways = 4\n");
        table += &format!("{cell},1,,,10\n{cell},2,,,6\n{cell},1,1,,14\n{cell},1,2,,11\n");
        table += &format!("{cell},1,,{},1{index}.5\n", quoted(HOSTILE[0]));
    }
    user.write("jobs.toml", jobs);
    user.write("nodes.toml", nodes);
    user.write("table.csv", table);
    user.json("run jobs.toml --ignore-load --report run.html");
    user.json("profile jobs.toml --budget 1s --report profile.html");
    user.json("plan jobs.toml --data table.csv --cluster nodes.toml --report plan.html");
    user.json("match jobs.toml --data table.csv --against random --report match.html");
    user.json(
        "simulate jobs.toml --data table.csv --cluster nodes.toml --order auto,fcfs --noise 0.1 --seeds 3 --report simulate.html",
    );
}

#[track_caller]
fn assert_has(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "no {text:?} in {}", page.split("<body>").last().unwrap());
    }
}

#[test]
fn names_stay_text_on_every_page() {
    let user = User::new();
    draw_every_page(&user);
    user.output("report --out timeline.svg");
    for name in PAGES.into_iter().chain(["timeline.svg"]) {
        let page = user.read(name);
        assert_has(&page, &["&lt;script&gt;", "<svg"]);
        for markup in ["<script", "<img", "<!--", "]]>", "\u{202e}", "\u{1b}", "href="] {
            assert!(!page.contains(markup), "{markup:?} in {name}");
        }
    }
    assert_has(
        &user.read("plan.html"),
        &["<h1>Predicted", "\"measured\"", "\"predicted\"", "Scaling", "Cache"],
    );
    assert_has(
        &user.read("simulate.html"),
        &["<h1>Simulated", "Policies compared", "class=\"whisker\""],
    );
}

#[test]
fn the_answer_has_the_bounds_and_what_held_the_batch_back() {
    let user = User::new();
    let job = |name: &str, after: &str| {
        format!("[[job]]\nname = '{name}'\napp = 'a'\ncores = 1\nafter = [{after}]\n")
    };
    user.write("chain.toml", job("first", "") + &job("second", "'first'") + &job("apart", ""));
    user.write("even.toml", job("first", "") + &job("second", ""));
    user.write("odd.toml", job("first", "") + &job("second", "") + &job("third", ""));
    user.write("table.csv", "app,cores,seconds\na,1,10\n");
    let page = |jobs: &str| {
        user.output(&format!("simulate {jobs} --data table.csv --processors 2 --report page.html"));
        user.read("page.html")
    };
    assert_has(
        &page("chain.toml"),
        &["add up to 30.0s", "before 20.0s", "a chain of 2 jobs that ends in “second”"],
    );
    assert_has(&page("odd.toml --timeshare gang"), &["take turns on cores", "the number of cores"]);
    assert_has(&page("even.toml"), &["2 jobs in 10.0s on 2 cores", "the number of cores"]);
    assert_has(&page("odd.toml"), &["in 20.0s", "before 15.0s", "none left to start, 25.0%"]);
}

#[test]
fn a_lost_node_costs_only_the_work_since_the_last_checkpoint() {
    let user = User::new();
    user.write(
        "jobs.toml",
        "[[job]]\napp = 'a'\ncores = 1\ncheckpoint = { every = '10s', cost = '0.001s' }\n",
    );
    user.write("table.csv", "app,cores,seconds\na,1,60\n");
    user.write("outages.csv", "node,down,up\n0,55,90\n");
    user.output("simulate jobs.toml --data table.csv --processors 1 --failures outages.csv --report page.html");
    assert_has(
        &user.read("page.html"),
        &["failures undo: 5.0%", "Down: 35.0%", "node1 is lost", "saved a checkpoint"],
    );
}

#[test]
fn a_bad_path_is_refused_before_any_job_runs() {
    let user = User::new();
    let jobs = "[[job]]\nrun = 'touch ran'\n";
    user.write("jobs.toml", jobs);
    std::fs::hard_link(user.path("jobs.toml"), user.path("link")).unwrap();
    for command in ["run", "profile", "plan", "match", "simulate"] {
        for (path, problem) in
            [("no/page.html", "cannot write"), (".", "cannot write"), ("link", "write over")]
        {
            let refusal = user.refusal(&format!("{command} jobs.toml --report {path}"));
            assert!(refusal.contains(problem), "{refusal}");
        }
    }
    user.shell("$CORUN run - --report link < jobs.toml").exits(2).says("write over");
    assert!(user.refusal("report --out page.html").contains("there is no run"));
    assert!(!user.has("ran") && !user.has("page.html") && user.read("jobs.toml") == jobs);

    user.run(&["jobs.toml"]).exits(0);
    user.corun(&["report", "--out", user.journal().to_str().unwrap()]).exits(2).says("corun keeps");
}

#[test]
fn a_failed_or_interrupted_run_gets_its_page() {
    let user = User::new();
    user.run(&["--report", "page.html", "exit {}", ":::", "0", "3"]).exits(1);
    assert_has(&user.read("page.html"), &["and 1 failed", "failed with status 3", "mark alarm"]);

    user.write("jobs", format!("touch began; {AWAIT_GO}"));
    let running = user.start(&["jobs", "--report", "page.html"]);
    user.await_file("began");
    user.output("report --out early.html");
    running.process().signal(Signal::INT);
    running.finish().exits(130);
    assert_has(&user.read("early.html"), &["Still running"]);
    assert_has(&user.read("page.html"), &["Stopped after", "1 cancelled"]);
}

#[test]
fn jobs_that_never_started_count_as_waiting() {
    let user = User::new();
    user.write("jobs", format!("sleep 0.2; touch began; {AWAIT_GO}\n").repeat(2));
    let running = user.start(&["jobs", "--cores=1", "-j1", "--report", "page.html"]);
    user.await_file("began");
    running.process().signal(Signal::INT);
    running.finish().exits(130);
    let page = user.read("page.html");
    assert_has(&page, &["only what had run by then"]);
    assert!(page.contains("Idle, while jobs are ready") || page.contains("on 1 core<"), "{page}");
}

#[test]
fn profiling_is_that_of_the_seed_that_is_drawn() {
    let user = User::new();
    user.write("jobs.toml", "[[job]]\napp = 'a'\ncores = 1\ncopies = 8\n");
    user.write("table.csv", "app,cores,seconds\na,1,10\n");
    user.output("simulate jobs.toml --truth table.csv --processors 2 --profile=60s --noise 0.2 --seeds 3 --report page.html");
    let page = user.read("page.html");
    assert_has(&page, &["Profiling: "]);
    assert!(!page.contains("Idle, while jobs are ready"), "{page}");
}

#[test]
fn long_names_keep_their_ends_and_paths_stay_off_the_page() {
    let user = User::new();
    let name = "x".repeat(300);
    user.write("jobs.toml", format!("[[job]]\nname = '{name}-last'\nrun = 'false'\n"));
    user.corun(&["profile", "jobs.toml", "--budget", "5s", "--report", "page.html"]);
    let page = user.read("page.html");
    assert_has(&page, &["x…x", "x-last” failed with status 1"]);
    assert!(!page.contains(".log"), "{page}");
}

#[test]
fn the_trace_agrees_with_the_runs_json() {
    let user = User::new();
    user.write("jobs", "true\nsleep 0.6\nsleep 0.7\nsleep 0.01\nfalse\n");
    let run = user.run(&["jobs", "--json"]).exits(1).json();
    user.output("report --trace trace.json --out same.json");
    assert_eq!(user.read("trace.json"), user.read("same.json"));
    let trace: Value = serde_json::from_str(&user.read("trace.json")).unwrap();
    let events = |phase| {
        trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase)
    };
    let start = |slice: &Value| slice["ts"].as_u64().unwrap();
    let end = |slice: &Value| start(slice) + slice["dur"].as_u64().unwrap();

    for job in run["jobs"].as_array().unwrap() {
        let slices = || events("X").filter(|slice| slice["name"] == job["name"]);
        for (traced, field) in
            [(slices().map(start).min(), "start"), (slices().map(end).max(), "end")]
        {
            assert!(
                (traced.unwrap() as f64 - job[field].as_f64().unwrap() * 1e6).abs() <= 1.0,
                "{job}"
            );
        }
    }
    let mut ends = BTreeMap::new();
    for slice in events("X") {
        assert!(events("M").any(|name| name["pid"] == slice["pid"] && name["tid"] == slice["tid"]));
        assert!(ends.insert(slice["tid"].as_u64(), end(slice)) <= Some(start(slice)), "{slice}");
    }
    assert_eq!(events("i").filter(|mark| mark["name"] == "failure").count(), 1);
}

#[test]
fn an_edited_journal_is_still_drawn() {
    let user = User::new();
    user.run(&["true {}", ":::", "a", "b"]).exits(0);
    let journal = std::fs::read_to_string(user.journal()).unwrap();
    let path = user.journal();
    for (field, edited) in [
        ("\"node\":0", "\"node\":7"),
        ("\"job\":1", "\"job\":9"),
        ("\"held\":1", "\"held\":4000000000"),
        ("\"at\":", "\"at\":-"),
        ("\"machines\"", "\"unknown\""),
        ("\"app\"", "\"after\":[0,1,5],\"unknown\""),
    ] {
        assert!(journal.contains(field), "{field}");
        std::fs::write(&path, journal.replace(field, edited)).unwrap();
        user.output("report --out page.html --trace trace.json");
    }
}

/// The page of a log of `jobs` on 1,000 nodes.
fn draw_large_page(user: &User, jobs: usize) -> String {
    let line = |job: usize| {
        let (submit, seconds, cores) = (job / 2, 20 + job * 37 % 900, 1 + job * 7 % 16);
        format!(
            "{job} {submit} -1 {seconds} {cores} -1 -1 {cores} 1000 -1 1 1 1 {} 1 -1 -1 -1\n",
            job % 20
        )
    };
    user.write("outages.csv", "node,down,up\n3,100,400\n900,200,300\n");
    user.write("log.swf", String::from_iter((1..=jobs).map(line)));
    user.output("simulate log.swf --processors 8000 --node-cores 8 --order fcfs --failures outages.csv --report large.html");
    user.read("large.html")
}

#[test]
fn many_nodes_are_summed_up() {
    let page = draw_large_page(&User::new(), 3000);
    assert_has(&page, &["in 1000 nodes", "a row is 32 nodes", "outages"]);
    assert!(page.len() < MOST_BYTES, "{}", page.len());
}

#[test]
fn the_most_bars_with_the_longest_names_are_under_5_megabytes() {
    let user = User::new();
    let name = "\u{200b}".repeat(500) + &"\"".repeat(500);
    let job =
        |job: usize| format!("[[job]]\nname = '{name}{job}'\napp = 'a'\ncores = {}\n", 1 + job % 3);
    user.write("jobs.toml", String::from_iter((0..2000).map(job)));
    user.write("table.csv", "app,cores,seconds\na,1,10\n");
    user.output(
        "simulate jobs.toml --data table.csv --processors 64 --order easy --report page.html",
    );
    let page = user.read("page.html");
    assert_eq!(page.matches("class=\"span ").count(), 2000);
    assert!(page.len() < MOST_BYTES, "{}", page.len());
}

#[test]
#[ignore = "slow"]
fn a_page_of_100_000_jobs_is_under_5_megabytes() {
    let page = draw_large_page(&User::new(), 100_000);
    assert_has(&page, &["100000 jobs"]);
    assert!(page.len() < MOST_BYTES, "{}", page.len());
}

/// Pages have no script, so this one loads them in frames, and measures them as they are laid out.
const INSPECTOR: &str = r"<pre></pre><script>
const brightness = colour => colour.match(/\d+/g).slice(0, 3).reduce((sum, part) => sum + part / 765, 0);
const inspect = ({contentDocument: page, contentWindow: view}) => ({
    paper: brightness(view.getComputedStyle(page.body).backgroundColor),
    ink: brightness(view.getComputedStyle(page.querySelector('svg text.strong, svg text.end')).fill),
    foreign: page.querySelectorAll('script, img, link, a, iframe').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    answer: page.querySelector('h1').getBoundingClientRect().bottom,
    marks: [...page.querySelectorAll('svg rect')].filter(mark => mark.getBoundingClientRect().width > 0).length,
    clipped: [...page.querySelectorAll('svg text')].filter(text => {
        const [own, chart] = [text, text.closest('svg')].map(it => it.getBoundingClientRect());
        return Math.max(chart.left - own.left, own.right - chart.right, chart.top - own.top, own.bottom - chart.bottom) > 2;
    }).map(text => text.textContent),
});
onload = () => document.querySelector('pre').textContent = JSON.stringify([...document.querySelectorAll('iframe')].map(inspect));
</script>";

#[test]
#[ignore = "needs Debian's chromium"]
fn chromium_lays_out_every_page_in_light_and_dark() {
    let user = User::new();
    draw_every_page(&user);
    draw_large_page(&user, 3000);
    let pages = [&PAGES[..], &["large.html"]].concat();
    let frames =
        pages.iter().map(|page| format!("<iframe src={page} width=1100 height=800></iframe>"));
    user.write("inspector.html", INSPECTOR.to_owned() + &String::from_iter(frames));
    for (scheme, is_dark) in [(1, false), (0, true)] {
        let mut chromium = user.program("chromium");
        chromium.args([
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--allow-file-access-from-files",
        ]);
        chromium.args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]);
        chromium.arg(format!("--blink-settings=preferredColorScheme={scheme}"));
        chromium.arg("--dump-dom").arg(user.path("inspector.html"));
        let dump = Running::start(&mut chromium).finish().exits(0).output;
        let found = dump.split_once("<pre>").unwrap().1.split_once("</pre>").unwrap().0;
        let found: Vec<Value> = serde_json::from_str(found).unwrap();
        assert_eq!(found.len(), pages.len());
        for (page, found) in pages.iter().zip(found) {
            let number = |field: &str| found[field].as_f64().unwrap();
            assert_eq!(number("paper") < 0.5, is_dark, "{page}: {found}");
            assert!((number("paper") - number("ink")).abs() > 0.5, "{page}: {found}");
            assert!(number("answer") < 200.0 && number("marks") > 0.0, "{page}: {found}");
            assert_eq!([number("foreign"), number("overflow")], [0.0; 2], "{page}: {found}");
            assert_eq!(found["clipped"], json!([]), "{page}");
        }
    }
}
