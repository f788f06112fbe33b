use proptest::prelude::*;

use super::*;
use crate::model::{Bytes, Cores, Seconds};

const SAMPLE: &str = include_str!("../../../../examples/logs/sacct.txt");

#[test]
fn jobs_are_read_and_the_rest_is_counted() {
    let read = plain(SAMPLE);
    assert_eq!((read.format, numbers(&read)), (Format::Sacct, vec![10, 12, 13, 14]));
    assert_eq!(
        notes(&read),
        "NeverStarted 1@6, StillRunning 1@8, EstimateMissing 1@7, Step 1@3, Held 1@7"
    );
    let job = read.log.jobs[3];
    assert_eq!((job.submit, job.wait), (Seconds(3600.0), Some(Seconds(30.0))));
    assert_eq!((job.run, job.estimate), (Seconds(93_600.0), Seconds::NEVER));
    assert_eq!((job.cores, job.memory, job.gpus), (Cores(16), Bytes::gibibytes(64), 2));
    assert_eq!(&read.log.programs[job.program], "train|test");
}

#[test]
fn a_node_is_as_large_as_the_most_that_it_held() {
    let nodes = plain(SAMPLE).log.nodes.into_iter().map(|node| {
        (node.name, node.cores.0, node.memory.0 >> 30, node.gpus, node.partitions.join(","))
    });
    let expected =
        [("big", 16, 64, 2, "gpu"), ("old-1", 8, 12, 0, "main"), ("old-2", 4, 8, 0, "main")];
    assert!(nodes.eq(expected.map(|node| (node.0.into(), node.1, node.2, node.3, node.4.into()))));
    let uneven = plain("JobID|Submit|Start|End|NCPUS|NodeList\n1|5|5|5|5|n[1-2]").log.nodes;
    assert!(uneven.iter().all(|node| (node.cores, node.memory) == (Cores(3), Bytes::UNLIMITED)));
}

#[test]
fn every_way_to_print_it_gives_the_same_jobs() {
    let (header, body) = SAMPLE.split_once('\n').unwrap();
    let commas = header.replace('|', ",");
    let expected = plain(SAMPLE).log.jobs;
    for text in [
        body.to_owned(),
        SAMPLE.replace('\n', "|\n"),
        body.replace('\n', "|\r\n"),
        SAMPLE.replace('|', "\t"),
        SAMPLE.replace('|', "^|^"),
        body.replace('|', "§"),
        body.replace('|', "\t"),
        format!("\u{feff}{}\n{body}", header.to_lowercase()),
        format!("{commas}\n{body}"),
        SAMPLE.repeat(2),
    ] {
        assert_eq!(plain(&text).log.jobs, expected, "{text}");
    }
    let named = fields(&commas.replace("JobName", "jobname%30"));
    assert_eq!(reading(body, &named).unwrap().log.jobs, expected);
}

#[test]
fn surplus_delimiters_go_to_the_text_that_has_them() {
    let read =
        plain("JobName|JobID|Submit|Start|End|Constraints|NCPUS\na|b|1|5|6|7||2\nc|2|5|6|7|x|y|2");
    assert_eq!(Vec::from_iter(read.log.programs.iter().map(|name| name.1)), ["a|b", "c"]);
}

#[test]
fn odd_jobs_are_counted() {
    let read = plain(
        "JobID|Cluster|Submit|Start|End|NCPUS|State|TimelimitRaw|NodeList\n\
         1|a|100|100|110|1|REQUEUED|1|n\n1|a|110|120|130|1|COMPLETED|1|n\n1|a|110|120|130|1||1|n\n\
         2+0|a|111|120|130|1|NEW_STATE|1|n\n2+1|a|112|90|130|1|FAILED|Partition_Limit|n\n\
         1|b|113|120|130|1|TIMEOUT|1|n\n5|a|114|None|130|1|CANCELLED by 0|1|\n\
         6|a|115|130|130|1|CANCELLED|1|None assigned",
    );
    assert_eq!(
        notes(&read),
        "NeverStarted 2@8, Duplicate 1@4, EstimateMissing 1@6, StartBeforeSubmit 1@6, \
         Requeued 1@3, Heterogeneous 2@5, UnknownState 1@5, OtherCluster 1@7"
    );
    assert_eq!((numbers(&read), read.log.jobs[1].estimate), (vec![3, 1, 1, 2, 1], Seconds(60.0)));
    assert_eq!(Vec::from_iter(read.log.nodes.iter().map(|node| &node.name)), ["b:n", "n"]);
}

#[test]
fn memory_is_per_node_per_cpu_or_in_all() {
    for (text, mebibytes, is_repaired) in [
        ("1Gn", 2048, false),
        ("500Mc", 4000, false),
        ("1.50G", 1536, false),
        ("0?", 0, false),
        ("2147486648Mn", 24_000, true),
        ("17179869184.00Tn", 0, true),
    ] {
        let read = plain(format!("JobID|Submit|Start|End|NCPUS|NNodes|ReqMem\n1|5|5|6|8|2|{text}"));
        assert_eq!(read.log.jobs[0].memory, Bytes::mebibytes(mebibytes), "{text}");
        assert_eq!(notes(&read).contains("CorruptMemory"), is_repaired, "{text}");
    }
}

#[test]
fn bad_output_says_what_to_do() {
    let missing = refusal("JobID|JobName|State\n1|a|FAILED");
    assert!(missing.contains("Submit, Start, Elapsed, NCPUS") && missing.contains(SACCT_COMMAND));
    assert!(refusal("1|5|5|6|8").contains("--fields"));
    assert!(refusal("JobID Submit Start End NCPUS\n------ -----").contains("--parsable2"));
    assert!(refusal(&SAMPLE[..SAMPLE.len() - 30]).contains("line 8: the log is cut short"));
    assert!(refusal(SAMPLE.replace("1-02:00:00", "long")).contains("line 7: Elapsed has `long`"));
    assert!(refusal(SAMPLE.replace("[1-2]", "[1-")).contains("line 2: NodeList"));
    assert!(plain(SAMPLE.lines().next().unwrap()).log.jobs.is_empty());
}

proptest! {
    #[test]
    fn damage_never_panics(
        edits in prop::collection::vec((0..SAMPLE.len(), 0..9_usize, "[-|,=:.+\\[\\]09KTé\n]{0,12}"), 1..4),
    ) {
        let mut text = SAMPLE.as_bytes().to_vec();
        for (at, length, new) in edits {
            text.splice(at.min(text.len())..(at + length).min(text.len()), new.bytes());
        }
        let _ = reading(text, &Options::default());
    }
}

/// The text in every place that it may have among the columns, in both parsable forms.
fn logs_with(text: &str) -> Vec<String> {
    let mut logs = Vec::new();
    for (place, ending) in (0..=5).flat_map(|place| [(place, "\n"), (place, "|\n")]) {
        let line = |cells: [&str; 5], name: &str| {
            let mut cells = cells.to_vec();
            cells.insert(place, name);
            cells.join("|") + ending
        };
        let header = line(["JobID", "Submit", "Start", "End", "NCPUS"], "JobName");
        for broken in ["1", "2", "3"] {
            let job =
                |id| line([id, "5", "6", "9", "2"], if id == broken { text } else { "plain" });
            logs.push(header.clone() + &["1", "2", "3"].map(job).concat());
        }
    }
    logs
}

#[test]
fn a_line_break_in_a_text_costs_no_job() {
    for log in
        ["a\n", "first half\nsecond half", "cd x &&\r\n\n./go\n7"].into_iter().flat_map(logs_with)
    {
        let read =
            reading(&log, &Options::default()).unwrap_or_else(|error| panic!("{log}{error}"));
        assert_eq!(
            (numbers(&read), read.notes.total(Action::Dropped)),
            (vec![1, 2, 3], 0),
            "{log}"
        );
        assert!(read.log.jobs.iter().all(|job| (job.run, job.cores) == (Seconds(3.0), Cores(2))));
    }
    let read = plain("JobID|JobName|Submit|Start|End|NCPUS|SubmitLine\n1|a\nb|5|6|9|2|x |\nwc | y");
    assert_eq!(&read.log.programs[read.log.jobs[0].program], "a\nb");
    assert!(notes(&read).contains("LineBreak 2@2"));
}

#[test]
fn a_few_bad_records_are_skipped_and_are_not_taken_for_text() {
    let line = |job| match job {
        10 => "10|5|6\n".to_owned(),
        20 => "20|5|soon|9|2|1|n|a\n".to_owned(),
        21 => "21|5|6|9|2|1|n[1-|a\n".to_owned(),
        _ => format!("{job}|5|6|9|2|1|n|a\n"),
    };
    let header = "JobID|Submit|Start|End|NCPUS|TimelimitRaw|NodeList|JobName\n";
    let read = plain(header.to_owned() + &String::from_iter((1..=100).map(line)));
    assert_eq!((read.log.jobs.len(), notes(&read).as_str()), (97, "Malformed 3@11"));
}

#[test]
fn joined_outputs_may_differ_in_columns_and_hold_messages() {
    let read = plain(
        "sacct: error: no plugin\nJobID|Submit|Start|End|NCPUS|JobName\n1|5|6|9|2|a\n\
         sacct: error: timed out\nNCPUS|JobID|Submit|Start|Elapsed\n4|2|5|6|00:03",
    );
    assert_eq!(Vec::from_iter(read.log.jobs.iter().map(|job| job.cores.0)), [2, 4]);
    assert!(notes(&read).contains("Message 2@1"));
}

#[test]
fn older_versions_name_gpus_among_generic_resources() {
    for (held, requested, gpus) in [
        ("gpu:4", "gpu:2", 4),
        ("7696487:4", "", 4),
        ("gpu:k80:1(IDX:0),gpu:v100:2,mic:7", "", 3),
        ("", "gpu:2", 4),
        ("", "PER_NODE:gpu:tesla", 2),
        ("", "PER_JOB:gpu:3", 3),
        ("", "mic:1", 0),
    ] {
        let header = "JobID|Submit|Start|End|NCPUS|NNodes|AllocGRES|ReqGRES";
        let read = plain(format!("{header}\n1|5|6|9|2|2|{held}|{requested}"));
        assert_eq!(read.log.jobs[0].gpus, gpus, "{held} {requested}");
    }
}

#[test]
fn marks_for_no_time_are_not_taken_for_times() {
    let read = plain(
        "JobID|Submit|Eligible|Start|End|Elapsed|TimelimitRaw|NCPUS\n\
         1|5|2106-02-07T06:28:14|8|9|49710-06:28:15|4294967295|1\n\
         2|5|5|1970-01-01T01:00:00|9|00:00|1|1\n3|5|5|5|905|00:05|1|1",
    );
    let job = read.log.jobs[0];
    assert_eq!(
        (job.wait, job.run, job.estimate),
        (Some(Seconds(3.0)), Seconds(1.0), Seconds::NEVER)
    );
    assert_eq!(
        notes(&read),
        "NeverStarted 1@3, EstimateMissing 1@2, CorruptElapsed 1@2, Suspended 1@4"
    );
}
