use proptest::prelude::*;

use super::{Unit, write};
use crate::formats::{InputError, Origin};
use crate::model::{Bytes, Cores, Fingerprint, Measurement, Neighbour, Seconds};

fn parse(text: &str) -> Result<Vec<Measurement>, InputError> {
    Ok(super::parse(&Origin::new("table"), text)?.rows)
}

#[test]
fn untidy_files_read_like_a_clean_one() {
    let row = |app: &str, cores, seconds| Measurement {
        app: app.into(),
        cores: Some(Cores(cores)),
        seconds: Some(Seconds(seconds)),
        ..Measurement::default()
    };
    for text in [
        "app,cores,seconds\nx z,1,1234.5\nlmp,2,inf",
        "```csv\napp,cores,seconds\nx z,1,1234.5\nlmp,2,inf\n```\n",
        "Seconds;APP;Cores;;\r\n1234,5;x z;1;;\r\n;;;;\r\nInf;lmp;2;;\r\n",
        "Times, by app\n\napp\tcores\tseconds\nx z\t1.0\t1.234,5\n# slow\nlmp\t2\tinfinity\n",
        " app , cores, seconds,ways\r \"x z\" , 1 ,\"1,234.5\",NA\rlmp,2,inf\r",
        ",app,cores,seconds\n0,x z,1,1.2345E3\n,app,cores,seconds\n1,lmp,2,inf\n",
    ] {
        assert_eq!(parse(text), Ok(vec![row("x z", 1, 1234.5), row("lmp", 2, f64::INFINITY)]));
    }
}

#[test]
fn other_cells_settle_an_ambiguous_number() {
    let first = |text| parse(text).unwrap()[0].seconds.unwrap().0;
    assert_eq!(first("app;seconds\na;1,234\nb;0,5"), 1.234);
    assert_eq!(first("app;seconds\na;1,234\nb;0.5"), 1234.0);
    assert_eq!(first("app,seconds\na,1.234"), 1.234);
}

#[test]
fn errors_name_their_line_and_cause() {
    for (text, line, words) in [
        ("app,seconds\r\n\r\na,1\r\n\r\nb,-2\r\n", 5, "is negative"),
        ("app,seconds\na,1\nTotal,1", 3, "summary"),
        ("app,seconds\na,0", 2, "is zero"),
        ("app,seconds\n\"a\nb\",1\nc,fast", 4, "is not a number"),
        ("app,seconds\na,nan", 2, "is missing"),
        ("app,seconds\n,1", 2, "`app` is empty"),
        ("app,seconds\na,1,5", 2, "decimals with a point"),
        ("app;seconds\na;1,234", 2, "decimals or thousands"),
        ("app,seconds,cores\na,1,1.5", 2, "whole number"),
        ("Title\napp,secnds\na,1", 2, "did you mean `seconds`"),
        ("app,cores\na,1", 1, "no `seconds` column"),
        ("app,seconds,App\na,1,b", 1, "two columns"),
        ("seconds,app\n1,\"a\n2,b\n", 2, "never closed"),
        (",a,b\na,1.5,1.1\nb,1,1.2", 1, "seconds or slowdowns"),
        (",alone,a,b\na,60,1.5,1.1\nb,9,1,1.2", 1, "seconds or slowdowns"),
        ("speedup,a,b\na,0.5,0.9\nb,1,0.8", 1, "neither"),
        (",a,b\na,15,11\nb,-10,12", 3, "is negative"),
        (",a,b\na,15%,11%\nb,10%,12%", 2, "not a number"),
        ("app,next to,time\na,b,10\nb,a,12", 1, "unknown column"),
        (",a,b,mean\na,15,11,13\nb,10,12,11", 1, "`mean`"),
        (",a,b\na,15,11,9\nb,10,12", 2, "does not name"),
        ("app,beside,seconds\na,x+y,1", 2, "one app or several"),
    ] {
        let error = parse(text).unwrap_err();
        assert_eq!(error.origin.line, Some(line), "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn columns_of_its_own_are_passed_over_with_a_warning() {
    let text = "Notes,app,score,seconds,cores,core\n\"slow, why?\",a,7,1.5,2,x\n,b,,3,4,";
    let table = super::parse(&Origin::new("table"), text).unwrap();
    assert_eq!(Ok(table.rows), parse("app,seconds,cores\na,1.5,2\nb,3,4"));
    assert_eq!(
        table.warning.unwrap().problem,
        "ignoring the unknown columns `Notes`, `score`, `core`"
    );
    assert!(parse("app,seconds,core\na,1,2").unwrap_err().remedy.contains("`cores`"));
}

#[test]
fn too_many_rows_are_refused_before_any_is_read() {
    let error = parse(&format!("app,seconds\na,x{}b,1", "\n".repeat(5_000_000))).unwrap_err();
    assert!(error.problem.contains("5,000,000 rows"), "{error}");
}

#[test]
fn beside_holds_one_app_or_several() {
    for (cell, expected) in [
        ("sort|gzip", &[("sort|gzip", 1.0)][..]),
        ("python3 eigh.py", &[("python3 eigh.py", 1.0)]),
        ("g++", &[("g++", 1.0)]),
        ("a+c", &[("a+c", 1.0)]),
        ("a+b", &[("a", 1.0), ("b", 1.0)]),
        ("g++*2 + a * 0.5", &[("g++", 2.0), ("a", 0.5)]),
        ("\"x + y\"*3 + a", &[("x + y", 3.0), ("a", 1.0)]),
        ("-", &[]),
    ] {
        let cell = cell.replace('"', "\"\"");
        let rows = parse(&format!("app,beside,seconds\na,\"{cell}\",1\na+c,,1")).unwrap();
        let read = rows[0].beside.iter().map(|other| (other.app.as_str(), other.presence));
        assert_eq!(Vec::from_iter(read), expected);
    }
}

#[test]
fn a_matrix_reads_like_the_long_table() {
    let sorted = |text| {
        let mut rows = parse(text).unwrap();
        rows.sort_by_key(|row| format!("{row:?}"));
        rows
    };
    let expected = sorted("app,beside,seconds\na,,10\na,a,15\na,b,inf\nb,,20\nb,a,25");
    for text in [
        ",alone,a,b\na,10,15,inf\nb,20,25,",
        "Pairs\n\nvictim \\ co-runner;A;B;Solo (s)\na;15,0;inf;10\nb;25;-;20",
        "app,a,b\nalone,10,20\na,15,inf\nb,25,NA",
        "slowdown,a,b,alone\na,1.5,inf,10\nb,1.25,,20",
        ",,a,b,alone\n,a,1.5x,inf,10\n,b,1.25 ×,,20",
        "alone\ta\tb\na\t10\t15\tinf\nb\t20\t25\tNA",
    ] {
        assert_eq!(sorted(text), expected, "{text}");
    }
}

#[test]
fn slowdowns_without_times_are_counted_in_times_alone() {
    let read = |text| {
        super::parse(&Origin::new("table"), text).map(|table| (table.rows, table.unit)).unwrap()
    };
    let (rows, unit) = read("slowdown,a,b\na,1.5,1.1\nb,,1.2");
    assert_eq!((rows.len(), unit), (5, Unit::TimeAlone));
    let (rows, unit) = read("seconds,a,b\na,1.5,1.1\nb,,1.2");
    assert_eq!((rows.len(), unit), (3, Unit::Seconds));
}

fn name() -> impl Strategy<Value = String> {
    prop_oneof!["[ab+*2 ]{1,4}", "[-=+@#'\" \t\n,;|a1é]{1,5}", "NA|Total|none|app|seconds"]
}

prop_compose! {
    fn measurement()(
        (app, machine) in (name(), prop::option::of(name())),
        beside in prop::collection::vec((name(), prop_oneof![Just(1.0), 0.0..9.0]), 0..3),
        seconds in prop::option::of(prop_oneof![Just(f64::INFINITY), Just(1.234), 1e-9..1e9]),
        (count, size) in (prop::option::of(1..=u32::MAX), any::<Option<u64>>()),
        (job, fraction) in (any::<u64>(), prop::option::of(0.01..99.0)),
    ) -> Measurement {
        Measurement {
            app,
            machine,
            cores: count.map(Cores),
            ways: count.map(|count| count / 2 + 1),
            beside: beside.into_iter().map(|(app, presence)| Neighbour { app, presence }).collect(),
            seconds: seconds.map(Seconds),
            job: Some(Fingerprint(job)),
            work: fraction,
            input: size.map(Bytes),
            load: fraction.map(f64::sqrt),
            room: count.map(|count| Cores(count / 3 + 1)),
            held: count.map(|count| f64::from(count) / 2.0 + 1.0),
            peak_memory: size.map(|size| Bytes(size / 2)),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_rows_round_trip_and_hold_no_formula(rows in prop::collection::vec(measurement(), 0..6)) {
        let mut bytes = Vec::new();
        write(&rows, &mut bytes).unwrap();
        for record in csv::Reader::from_reader(bytes.as_slice()).records() {
            prop_assert!(!record?.iter().any(|cell| cell.starts_with(['=', '+', '-', '@', '\t'])));
        }
        prop_assert_eq!(parse(str::from_utf8(&bytes)?), Ok(rows));
    }

    #[test]
    fn no_text_panics(body in "[ab1.,;\"+*'é \t\r\n-]{0,40}") {
        let _ = parse(&format!("app,beside,seconds\n{body}"));
    }
}
