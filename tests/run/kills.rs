//! Runs that are killed at random moments and then resumed, compared with a run that was left alone.
//!
//! `CORUN_KILLS=2000 cargo test --test run kills -- --ignored` makes 2,000, and `CORUN_KILLS=7..8` repeats one.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::user::{User, eventually};

const AT_ONCE: usize = 2;
/// Some outputs fit in a pipe and some do not, and the job that is listed first ends last.
const JOBS: &str = r#"
[defaults]
app = "job"

[[job]]
name = "summary"
run = "bash job.sh summary 3000 part-*.made"
after = "part-{lines}"

[[job]]
name = "prepare"
run = "bash job.sh prepare 1 /dev/null"

[[job]]
name = "part-{lines}"
run = "bash job.sh part-{lines} {lines} prepare.made"
sweep = { lines = [0, 40, 9000, 15000] }
after = "prepare"

[[job]]
name = "loner"
run = "bash job.sh loner 12000 /dev/null"
"#;
const JOB_COUNT: usize = 7;
/// Every process of a job holds the lock, the one that has left its session too.
const JOB: &str = r#"
exec 9< lock; flock -s 9
setsid sleep 60 &
seq -f "$1 %g" "$2"
echo "note from $1" >&2
cat "${@:3}" <(echo "$1") > "$1.made" || exit
sleep 0.02; kill $(jobs -p); wait
echo "$1" >> finished
"#;
/// Less than the jobs print, by more than a pipe holds.
const MOST_READ_BEFORE_LEAVING: u64 = 300_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    AsTheyEnd,
    Listed,
    Tagged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reader {
    File,
    Quick,
    Slow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    Master(Signal, Duration),
    Agent(Duration),
    Both(Duration),
    /// After so many bytes, all of which it drops.
    ReaderLeaves(u64),
}

struct Trial {
    user: User,
    order: Order,
    reader: Reader,
}

impl Trial {
    fn new(order: Order, reader: Reader) -> Self {
        let user = User::new();
        for (name, text) in [("lock", ""), ("jobs.toml", JOBS), ("job.sh", JOB)] {
            user.write(name, text);
        }
        Self { user, order, reader }
    }

    /// Resumes the batch, and returns its exit status and its output.
    fn run(&self, blow: Option<Blow>) -> (Option<i32>, String) {
        let mut command = self.user.run_command(&["--resume", "jobs.toml"]);
        command.args(["-j", &AT_ONCE.to_string()]).args(match self.order {
            Order::AsTheyEnd => None,
            Order::Listed => Some("-k"),
            Order::Tagged => Some("--tag"),
        });
        let errors = File::options().append(true).create(true).open(self.user.path("errors"));
        let file = File::create(self.user.path("output")).unwrap();
        let is_piped = self.reader != Reader::File || matches!(blow, Some(Blow::ReaderLeaves(_)));
        command.stdout(if is_piped { Stdio::piped() } else { file.into() });
        let mut run = command.stderr(errors.unwrap()).spawn().unwrap();
        let (master, pipe) = (run.id() as i32, run.stdout.take());
        let piped = thread::scope(|scope| {
            let reading = scope.spawn(|| pipe.map(|pipe| self.read(pipe, blow)));
            blow.into_iter().for_each(|blow| strike(master, blow));
            eventually("corun has ended", || run.try_wait().unwrap().is_some());
            reading.join().unwrap()
        });
        (run.wait().unwrap().code(), piped.unwrap_or_else(|| self.user.read("output")))
    }

    fn read(&self, mut pipe: impl Read, blow: Option<Blow>) -> String {
        let mut output = Vec::new();
        if let Some(Blow::ReaderLeaves(bytes)) = blow {
            io::copy(&mut pipe.take(bytes), &mut io::sink()).unwrap();
            return String::new();
        }
        while pipe.by_ref().take(3000).read_to_end(&mut output).unwrap() > 0 {
            if self.reader == Reader::Slow {
                sleep(Duration::from_millis(2));
            }
        }
        String::from_utf8(output).unwrap()
    }

    fn await_no_process(&self) {
        let is_free = || File::open(self.user.path("lock")).unwrap().try_lock().is_ok();
        eventually("no process is left", is_free);
    }
}

fn strike(master: i32, blow: Blow) {
    let (Blow::Master(_, delay) | Blow::Agent(delay) | Blow::Both(delay)) = blow else { return };
    sleep(delay);
    let children = fs::read_to_string(format!("/proc/{master}/task/{master}/children"));
    let agent = children.unwrap_or_default().split(' ').next().and_then(|pid| pid.parse().ok());
    let victims = match blow {
        Blow::Master(signal, _) => [None, Some((master, signal))],
        Blow::Agent(_) => [agent.zip(Some(Signal::KILL)), None],
        _ => [agent, Some(master)].map(|pid| pid.zip(Some(Signal::KILL))),
    };
    for (pid, signal) in victims.into_iter().flatten() {
        // It may have just ended.
        kill_process(Pid::from_raw(pid).unwrap(), signal).ok();
    }
}

fn job_of(line: &str) -> &str {
    line.split([' ', '\t']).next().unwrap()
}

/// Each stretch of lines from one job.
fn stretches<'text>(lines: &[&'text str], order: Order) -> Vec<Vec<&'text str>> {
    let same_job = |left: &&str, right: &&str| job_of(left) == job_of(right);
    let mut stretches = Vec::from_iter(lines.chunk_by(same_job).map(<[_]>::to_vec));
    if order != Order::Listed {
        stretches.sort_unstable();
    }
    stretches
}

/// Only a master that gets KILL while it writes may repeat anything, and then the start of one job.
fn check_output(output: &str, clean: &str, order: Order, crashes: usize) -> Result<(), String> {
    let [mut lines, mut expected] = [output, clean].map(|text| Vec::from_iter(text.lines()));
    if order == Order::Tagged {
        // Lines go out before it is known that their attempt succeeds, so cancelled ones are there too.
        let whole = BTreeSet::from_iter(expected.iter().copied());
        lines.retain(|line| whole.contains(line));
        for lines in [&mut lines, &mut expected] {
            lines.sort_by_key(|line| job_of(line));
        }
    }
    let (mut seen, mut repeated) = (BTreeSet::new(), BTreeSet::new());
    lines.reverse();
    lines.retain(|&line| {
        let is_last = seen.insert(line);
        repeated.extend((!is_last).then(|| job_of(line)));
        is_last
    });
    lines.reverse();
    if order != Order::Tagged && repeated.len() > crashes {
        return Err(format!("the output of {repeated:?} is repeated"));
    }
    let (found, expected) = (stretches(&lines, order), stretches(&expected, order));
    let ends = found.iter().map(|lines| (lines[0], lines[lines.len() - 1], lines.len()));
    if found == expected { Ok(()) } else { Err(format!("it is {:?}", Vec::from_iter(ends))) }
}

fn kill_at_random(seeds: Range<u64>) {
    let readers = [Reader::File, Reader::Quick, Reader::Slow];
    let clean = |(order, reader)| {
        let (trial, began) = (Trial::new(order, reader), Instant::now());
        let (status, output) = trial.run(None);
        assert_eq!(status, Some(0), "{}", trial.user.read("errors"));
        (order, reader, began.elapsed(), output, trial.user.read("summary.made"))
    };
    let orders = [Order::AsTheyEnd, Order::Listed, Order::Tagged];
    let kinds = orders.into_iter().flat_map(|order| readers.map(|reader| (order, reader)));
    let clean_runs = Vec::from_iter(kinds.map(clean));

    for seed in seeds {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (order, reader, length, clean_output, summary) =
            clean_runs.choose(&mut random).unwrap();
        let (trial, mut output) = (Trial::new(*order, *reader), String::new());
        let (mut blows, mut crashes) = (Vec::new(), 0);
        for round in 1..=random.random_range(1..=3) {
            let delay = random.random_range(Duration::ZERO..*length / round);
            let blow = match random.random_range(0..7) {
                0 if round == 1 => {
                    Blow::ReaderLeaves(random.random_range(0..MOST_READ_BEFORE_LEAVING))
                }
                0 | 1 => Blow::Master(Signal::TERM, delay),
                2 => Blow::Master(Signal::INT, delay),
                3 => Blow::Agent(delay),
                4 => Blow::Both(delay),
                _ => Blow::Master(Signal::KILL, delay),
            };
            let (status, printed) = trial.run(Some(blow));
            crashes += usize::from(status.is_none());
            // KILL may cut a write to a file short.
            let end = printed.rfind('\n').filter(|_| status.is_none()).map(|end| end + 1);
            output += &printed[..end.unwrap_or(printed.len())];
            // What outlives both master and agent is left for the next run to end.
            if !blows.iter().chain([&blow]).any(|blow| matches!(blow, Blow::Both(_))) {
                trial.await_no_process();
            }
            blows.push(blow);
        }
        let (status, printed) = trial.run(None);
        let story =
            format!("{seed}: {order:?}, {reader:?}, {blows:?}\n{}", trial.user.read("errors"));
        assert_eq!(status, Some(0), "{story}");
        trial.await_no_process();
        let checked = check_output(&(output + &printed), clean_output, *order, crashes);
        assert_eq!(checked, Ok(()), "{story}");
        assert_eq!(trial.user.read("summary.made"), *summary, "{story}");
        let ran = trial.user.read("finished").lines().count();
        assert!((JOB_COUNT..=JOB_COUNT + AT_ONCE * blows.len()).contains(&ran), "{ran} in {story}");
        assert_eq!(trial.user.type_in("data export").exits(0).errors, "", "{story}");
        // A long series shows how far it is under `--nocapture`.
        println!("{seed} passed");
    }
}

#[test]
fn the_comparison_finds_output_that_is_lost_repeated_split_or_out_of_order() {
    let clean = "a 1\na 2\nb 1\n";
    for (output, order, crashes, is_right) in [
        ("b 1\na 1\na 2\n", Order::AsTheyEnd, 0, true),
        ("b 1\na 1\na 2\n", Order::Listed, 0, false),
        ("a 1\nb 1\na 2\n", Order::AsTheyEnd, 0, false),
        ("a 1\nb 1\na 2\n", Order::Tagged, 0, true),
        ("a 1\nb 1\n", Order::Tagged, 1, false),
        ("a 1\na 1\na 2\nb 1\n", Order::Listed, 0, false),
        ("a 1\na 1\na 2\nb 1\n", Order::Listed, 1, true),
    ] {
        assert_eq!(check_output(output, clean, order, crashes).is_ok(), is_right, "{output}");
    }
}

#[test]
fn no_kill_loses_a_result_or_leaves_a_process() {
    kill_at_random(0..4);
}

#[test]
#[ignore = "takes minutes"]
fn nor_do_many() {
    let seeds = std::env::var("CORUN_KILLS").unwrap_or("100".to_owned());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    kill_at_random(first.parse().unwrap()..end.parse().unwrap());
}
