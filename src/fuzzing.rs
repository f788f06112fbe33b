//! Every parser of ours behind one kind of function, for `fuzz/` and for the inputs that it has found.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use crate::formats::batch::{
    ArgumentRules, Batch, BlockSize, Cutter, Cutting, Dialect, Form, Grouping, Request,
    Surroundings, Texts,
};
use crate::formats::pattern::Pattern;
use crate::formats::{
    InputError, cluster, hosts, log, mapping, outages, progress, quantity, table,
};
use crate::live::protocol::{self, Decoder};
use crate::model::{Cluster, Cores, JobId, Measurement, Node};
use crate::report::job_list::job_table;
use crate::report::run::{RunJson, summary};
use crate::store::queue::{Ids, QueueFolder, QueueId, Records};
use crate::store::{Home, runs};

/// It gets the input as bytes, and a scratch folder for readers that want a file.
pub type Parser = fn(&[u8], &Path);

pub const PARSERS: [(&str, Parser); 20] = [
    ("job-file", |input, folder| use_batch(load(&[saved(input, folder, "jobs.toml")]))),
    ("lines", |input, folder| use_batch(load(&[saved(input, folder, "jobs.txt")]))),
    ("arguments", arguments),
    ("sheet", sheet),
    ("lists", lists),
    ("blocks", blocks),
    ("flags", flags),
    ("slurm", |input, _| crate::live::slurm::read_as_allocation(&String::from_utf8_lossy(input))),
    ("master", |input, folder| {
        saved(input, folder, "master.json");
        drop(runs::judge_without_slurm(folder));
    }),
    ("spool", |input, folder| {
        let spool = queue(input, folder, "spool/1+4").spool();
        drop(spool.read(Ids { first: QueueId(1), count: 4 }));
    }),
    ("records", |input, folder| {
        let queue = queue(input, folder, "records");
        saved(b"", &queue.path, "spool/1+4");
        let records = Records::open(&queue).ok().flatten().expect("they were just saved");
        let runs = Vec::from_iter(records.iter().map(|(_, record)| record.run));
        drop(queue.unfinished());
        queue.forget_runs(&runs);
    }),
    ("terms", |input, folder| {
        drop(queue(input, folder, "terms.json").terms());
        queue(input, folder, "waited.json").waited().map(|ids| ids.iter().next_back());
    }),
    ("cluster", |input, folder| drop(cluster::read(&saved(input, folder, "cluster.toml")))),
    ("table", |input, folder| {
        let (path, known) = (
            saved(input, folder, "table.csv"),
            Measurement { app: "a".into(), ..Measurement::default() },
        );
        drop((table::read(&path), table::read_asked(&path, &[known])));
    }),
    ("log", |input, folder| drop(log::read(&saved(input, folder, "log"), &Default::default()))),
    ("mapping", |input, folder| drop(mapping::read(&saved(input, folder, "apps.csv")))),
    ("failures", |input, folder| {
        let node = |name: &str| Node { name: name.into(), cores: Cores(4), ..Node::default() };
        drop(outages::read(
            &saved(input, folder, "faults.csv"),
            &Cluster::new(vec![node("a"), node("b")]),
        ));
    }),
    ("journal", |input, folder| {
        let [journal, outline, receipts] = parts(input, 0);
        saved(journal, folder, "journal.jsonl");
        saved(outline, folder, "outline.json");
        saved(receipts, folder, "receipts");
        let second_line = parts::<2>(journal, b'\n')[0].len() as u64 + 1;
        drop(runs::Listings::open(folder).map(|mut listings| listings.read(second_line)));
        drop(runs::ended_attempts(folder, JobId(0), second_line));
        if let Ok(run) = runs::read(folder) {
            drop((
                job_table(&run, || run.jobs.ids()).to_string(),
                summary(&run, None, |_| None),
                serde_json::to_string(&RunJson::new(&run)),
            ));
        }
    }),
    ("protocol", |input, _| {
        let stream = [protocol::GREETING.as_bytes(), input].concat();
        drop(Decoder::<protocol::Report>::new().receive(stream.as_slice()));
        drop(Decoder::<protocol::Request>::new().receive(stream.as_slice()));
        drop(Decoder::<crate::live::desk::Request>::new().receive(stream.as_slice()));
    }),
    ("values", |input, _| {
        let text = String::from_utf8_lossy(input);
        drop((
            quantity::parse_bytes(&text),
            quantity::parse_seconds(&text),
            quantity::parse_widths(&text),
        ));
        drop((
            hosts::expand(&text),
            progress::ProgressPattern::parse(&text),
            log::slurm_duration(&text),
        ));
    }),
];

fn saved(input: &[u8], folder: &Path, name: &str) -> std::path::PathBuf {
    let path = folder.join(name);
    fs::write(&path, input).expect("the scratch folder can be written");
    path
}

/// The last has all that is left, and those that are missing are empty.
fn parts<const COUNT: usize>(input: &[u8], separator: u8) -> [&[u8]; COUNT] {
    let mut parts = input.splitn(COUNT, |&byte| byte == separator);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

fn queue(input: &[u8], folder: &Path, name: &str) -> QueueFolder {
    fs::create_dir_all(folder.join("spool")).expect("the scratch folder can be written");
    saved(input, folder, name);
    QueueFolder { home: Home::locate().expect("there is a home"), path: folder.to_owned() }
}

fn sheet(input: &[u8], folder: &Path) {
    let sheet = saved(input, folder, "sheet.csv");
    let job = format!("[[job]]\nsheet = {sheet:?}\nrun = 'echo {{sample}} {{read_1/.}}'");
    use_batch(load(&[saved(job.as_bytes(), folder, "jobs.toml")]));
}

/// The first line has a letter for each flag and the digit of `-n`, the second the command, and the rest the list.
fn lists(input: &[u8], _: &Path) {
    static COMMA: LazyLock<Pattern> = LazyLock::new(|| Pattern::new(",").expect("it is valid"));
    let [letters, command, list] = parts(input, b'\n');
    let has = |letter: u8| letters.contains(&letter);
    let most_rows = letters.iter().find(|it| it.is_ascii_digit()).map(|it| usize::from(it - b'0'));
    let is_grouped = has(b'm') || most_rows.is_some();
    let rules = ArgumentRules {
        columns: has(b'C').then(|| COMMA.clone()),
        delimiter: has(b'd').then(|| b"--".to_vec()),
        files: Vec::new(),
        is_linked: has(b'l'),
        has_header: has(b'h'),
        grouping: is_grouped.then_some(Grouping { most_rows, spreads: has(b'm') }),
        dialect: Dialect {
            replacement: has(b'I').then(|| b"%".to_vec()),
            has_plus: has(b'p'),
            is_grouped,
            repeats_words: is_grouped && has(b'X') && most_rows != Some(0),
            slots: 3,
            ..Dialect::default()
        },
    };
    let lists = ["::::", "list", ":::", "a", "b"].map(Into::into);
    let lists = lists[..if has(b'+') { 5 } else { 2 }].to_vec();
    let form = Form::Lists { command: command.to_vec(), lists };
    let texts = Texts::of_part("list".as_ref(), 1, list.to_vec());
    use_batch(Request { rules, ..request() }.load(&form, &texts, None));
}

/// The size, the end and the start of a record, and the text are parted by `|`. The blocks must make up the text.
fn blocks(input: &[u8], _: &Path) {
    let [size, end, start, text] = parts(input, b'|');
    let count = size.first().map_or(1, |byte| usize::from(byte % 16) + 1);
    let counts_records = size.contains(&b'N') && end.len() + start.len() > 0;
    let cutting = Cutting {
        size: if counts_records { BlockSize::Records(count) } else { BlockSize::Bytes(count) },
        record_end: end.to_vec(),
        record_start: start.to_vec(),
        has_header: size.contains(&b'h'),
    };
    let (mut cutter, mut whole) = (Cutter::new(text, cutting), Vec::new());
    while let Some([header, block]) = cutter.next().expect("it reads from memory") {
        whole.extend([if whole.is_empty() { header } else { &[] }, block].concat());
    }
    let has_only_header = size.contains(&b'h') && parts::<2>(text, b'\n')[1].is_empty();
    assert_eq!(whole, if has_only_header { &[] } else { text });
}

/// `NAME=VALUE`, for the flags of that name in all commands. An unknown name picks some flag.
fn flags(input: &[u8], _: &Path) {
    type Flags = BTreeMap<String, Vec<clap::Command>>;
    fn collect(command: &clap::Command, flags: &mut Flags) {
        for flag in command.get_arguments().filter(|flag| flag.get_action().takes_values()) {
            let value = clap::Arg::new("value").value_parser(flag.get_value_parser().clone());
            let name = flag.get_long().unwrap_or(flag.get_id().as_str());
            flags.entry(name.to_owned()).or_default().push(clap::Command::new("").arg(value));
        }
        command.get_subcommands().for_each(|command| collect(command, flags));
    }
    static FLAGS: Mutex<Flags> = Mutex::new(Flags::new());
    let mut flags = FLAGS.lock().expect("no parser has panicked");
    if flags.is_empty() {
        collect(&crate::cli::all_commands(), &mut flags);
    }
    let [name, value] = parts(input, b'=');
    let any = name.iter().map(|&byte| usize::from(byte)).sum::<usize>() % flags.len();
    let index = flags.keys().position(|known| known.as_bytes() == name).unwrap_or(any);
    for parser in flags.values_mut().nth(index).into_iter().flatten() {
        drop(parser.try_get_matches_from_mut([&b""[..], b"--", value].map(OsStr::from_bytes)));
    }
}

/// A line is a word. Those that would name a file or standard input are left out.
fn arguments(input: &[u8], _: &Path) {
    let words = input
        .split(|&byte| byte == b'\n')
        .filter(|word| !word.starts_with(b"::::") && !word.contains(&0));
    let mut words = Vec::from_iter(words.map(|word| std::ffi::OsString::from_vec(word.to_vec())));
    words.extend([":::".into(), "last".into()]);
    use_batch(load(&words));
}

fn load(words: &[impl AsRef<OsStr>]) -> Result<Batch, InputError> {
    let words = Vec::from_iter(words.iter().map(|word| word.as_ref().to_owned()));
    request().load_words(&words)
}

fn request() -> Request<'static> {
    let (defaults, rules) = Default::default();
    let surroundings =
        Surroundings::current(Some("sh".to_owned())).expect("there is a current folder");
    Request { defaults, rules, after: &[], surroundings: surroundings.into() }
}

/// Makes the first commands, and runs none.
fn use_batch(batch: Result<Batch, InputError>) {
    let Some(batch) = batch.ok().filter(|batch| batch.check_runnable(Path::new("/home")).is_ok())
    else {
        return;
    };
    batch.specs.values().take(4).for_each(|spec| drop((spec.command(Cores(2)), spec.display())));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_seed_or_finding_makes_a_parser_panic() {
        for (name, parse) in PARSERS {
            let scratch = tempfile::tempdir().unwrap();
            let inputs =
                Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/parsers").join(name);
            let each =
                fs::read_dir(inputs).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
            assert!(each.map(|input| parse(&input, scratch.path())).count() > 0, "{name}");
        }
    }
}
