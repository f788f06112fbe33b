use std::io::Write;

use crate::formats::log::Action;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;
use crate::model::{Bytes, Cores, Seconds};

const SAMPLE: &str = include_str!("../../../../examples/logs/small.swf");

fn packed(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_change_is_counted() {
    let read = plain(SAMPLE);
    assert_eq!((read.log.processors, read.log.node_count), (Some(Cores(16)), Some(4)));
    assert_eq!(numbers(&read), [1, 2, 4, 3, 6, 7]);
    assert_eq!(
        notes(&read),
        "NeverStarted 1@9, EstimateMissing 1@10, AllocatedProcessors 1@7, OutOfOrder 1@8, \
         RanPastEstimate 1@11, OtherAllocation 1@6"
    );
    assert_eq!((read.notes.total(Action::Dropped), read.notes.total(Action::Repaired)), (1, 3));
    let jobs = &read.log.jobs;
    assert_eq!((jobs[1].submit, jobs[1].cores), (Seconds(10.0), Cores(12)));
    assert_eq!([jobs[0].memory, jobs[1].memory, jobs[3].memory], [8, 0, 8].map(Bytes::mebibytes));
    assert_eq!((jobs[3].run, &read.log.programs[jobs[3].program]), (Seconds(40.5), ""));
    assert_eq!(jobs[4].estimate, Seconds::NEVER);
}

#[test]
fn the_published_filter_drops_and_clips() {
    let read = reading(SAMPLE, &filter()).unwrap();
    assert_eq!(numbers(&read), [1, 2, 3, 7]);
    assert_eq!((read.notes.total(Action::Dropped), read.log.jobs[3].run), (3, Seconds(120.0)));
}

#[test]
fn partial_executions_are_not_jobs() {
    let line =
        |(number, status)| format!("{number} 0 0 5 1 -1 -1 1 9 -1 {status} 1 1 1 1 1 -1 -1\n");
    let read = plain([(1, 1), (1, 2), (1, 3), (2, 2), (2, 4), (3, 3), (3, 1)].map(line).concat());
    assert_eq!(numbers(&read), [1, 3]);
    assert_eq!(notes(&read), "OnlyParts 1@4, PartialExecution 5@2");
}

#[test]
fn gzip_is_told_by_content_and_may_be_joined() {
    let (head, tail) = SAMPLE.as_bytes().split_at(200);
    assert_eq!(plain([packed(head), packed(tail)].concat()).log.jobs, plain(SAMPLE).log.jobs);
}

#[test]
fn bad_logs_name_their_line() {
    assert!(refusal(&SAMPLE[..SAMPLE.len() - 9]).starts_with("log, line 11: the log is cut short"));
    assert!(refusal(SAMPLE.replace("40.5", "40,5")).contains("line 7: the run time (field 4)"));
    assert!(refusal(SAMPLE.replace("40.5", "nan")).contains("line 7"));
    assert!(refusal(SAMPLE.replace("40.5", "1e300")).contains("line 7"));
    assert!(refusal(SAMPLE.replace(": 16", ": many")).contains("line 4"));
    assert!(refusal(SAMPLE.replace('\n', "\r")).contains("carriage return"));
    assert!(reading(SAMPLE, &fields("JobID")).unwrap_err().remedy.contains("--fields"));
    assert!(refusal(" \n").contains("it is empty"));
    let whole = packed(SAMPLE.as_bytes());
    for length in 2..whole.len() {
        assert!(refusal(&whole[..length]).contains("cut short"), "{length}");
    }
}

#[test]
fn endless_input_is_refused() {
    let mebibyte = packed(format!(";{}\n", " ".repeat(1022)).repeat(1024).as_bytes());
    assert!(refusal(mebibyte.repeat(1000)).contains("times its size"));
    let endless = parse(Origin::new("log"), std::io::repeat(0), &Options::default());
    assert!(endless.unwrap_err().problem.contains("longer than"));
}

fn record(number: u32, status: i32, partition: i32, preceding: i32) -> String {
    format!("{number} {number} 0 5 1 -1 -1 1 99 -1 {status} 1 1 1 1 {partition} {preceding} -1\n")
}

#[test]
fn parts_are_summed_where_the_header_says_that_they_are_all_there_is() {
    let body = [(1, 2), (2, 1), (1, 2), (1, 3)].map(|(job, status)| record(job, status, 1, -1));
    let read = plain(format!("; Preemption: Yes\n{}", body.concat()));
    assert_eq!((numbers(&read), read.log.jobs[0].run), (vec![1, 2], Seconds(15.0)));
    assert_eq!(notes(&read), "PartsSummed 1@2, PartialExecution 3@2");
}

#[test]
fn what_the_replay_leaves_out_is_noted() {
    let body = [record(1, 1, 4, -1), record(2, 1, 7, -1), record(3, 1, 4, 1)].concat();
    let read = plain(format!("; MaxNodes: 8\n; Preemption: TS\n{body}"));
    assert_eq!(notes(&read), "PrecedingJob 1@5, OtherPartition 1@4, TimeSliced 1@2, NodesOnly 1@1");
}

#[test]
fn a_few_bad_records_are_skipped_and_many_are_refused() {
    let log = |every: u32| {
        let line = |job| if job % every == 7 { "7 x\n".to_owned() } else { record(job, 1, 1, -1) };
        String::from_iter((1..=200).map(line))
    };
    let read = plain(log(50));
    assert_eq!((read.log.jobs.len(), notes(&read).as_str()), (196, "Malformed 4@7"));
    assert!(
        refusal(log(10)).starts_with("log, line 7: this line has 2 fields, not 18 (20 records")
    );
    assert!(refusal(log(50) + "201 201 0").contains("line 201: the log is cut short"));
}

#[test]
fn bytes_that_are_no_text_are_not_blamed_on_line_ends() {
    assert!(refusal(b"\xfd7zXZ\0\0\x04\r\x01\n").contains("it is not text"));
}
