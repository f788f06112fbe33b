//! Cases whose answers are known.

use std::sync::Arc;

use super::*;
use crate::model::{Bytes, Particulars};

/// Each agent's list, best first. An agent cannot share with one that it does not list.
fn ranked(lists: &str) -> Case {
    let lists = Vec::from_iter(lists.split(' '));
    Case::new(&Vec::from_iter(0..lists.len()), |agent, other| {
        let place = lists[agent].find((b'A' + other as u8) as char);
        place.map_or(f64::INFINITY, |place| 0.1 * (place + 1) as f64)
    })
}

fn groups(text: &str) -> Vec<Group> {
    text.split(' ').map(|group| group.bytes().map(|it| usize::from(it - b'A')).collect()).collect()
}

fn blocking_pairs(case: &Case) -> [u64; 3] {
    ["AB CD", "AC BD", "AD BC"].map(|text| case.audit(&groups(text)).blocking_pairs)
}

fn demands() -> Case {
    Case::new(&[0, 1, 2, 3], |one, other| ((one + 1) * (other + 1)) as f64 / 100.0)
}

#[test]
fn four_agents_have_one_stable_matching() {
    let case = ranked("BCD ACD ABD CAB");
    assert_eq!(blocking_pairs(&case), [0, 1, 2]);
    assert_eq!(case.solve(Method::Stable).groups, groups("AB CD"));
    assert_eq!(case.solve(Method::Roommates).groups, groups("AB CD"));
    let advice = case.audit(&groups("AC BD")).departures;
    let partners = Vec::from_iter(advice.iter().map(|it| it.map(|departure| departure.with)));
    assert_eq!(partners, [Some(1), Some(0), None, None]);
}

#[test]
fn three_by_three_marry_alike_whichever_side_proposes() {
    let case = ranked("DFE EFD EDF ABC ACB CBA");
    let mut market = Market::new(&case.problem());
    for order in [vec![0, 1, 2, 3, 4, 5], vec![5, 4, 3, 2, 1, 0]] {
        let mut pairs = marriage::pair(order, market.on(3)).deal(&market);
        sort(&mut pairs);
        assert_eq!(pairs, groups("AD BF CE"));
    }
}

#[test]
fn a_case_with_no_solution_says_so() {
    let case = ranked("BCD CAD ABD ABC");
    assert_eq!(blocking_pairs(&case), [1, 1, 1]);
    assert_eq!(case.solve(Method::Roommates).verdict, Verdict::OddRings);
    assert_eq!(case.solve(Method::Stable).verdict, Verdict::FewestLeavers);
}

#[test]
fn irvings_second_phase_finds_one_of_two_solutions() {
    let found = ranked("CDBFE FEDAC BDEAF EBCFA CABDF EACDB").solve(Method::Roommates).groups;
    assert!([groups("AF BD CE"), groups("AF BE CD")].contains(&found), "{found:?}");
}

#[test]
fn the_policies_differ_as_published() {
    let case = demands();
    for (method, pairs, total, blocking) in [
        (Method::Roommates, "AB CD", 0.28, 0),
        (Method::Stable, "AB CD", 0.28, 0),
        (Method::HungryPropose, "AC BD", 0.22, 1),
        (Method::Greedy, "AC BD", 0.22, 1),
        (Method::Complementary, "AD BC", 0.20, 2),
        (Method::Optimal, "AD BC", 0.20, 2),
    ] {
        assert_eq!(case.solve(method).groups, groups(pairs), "{method}");
        let audit = case.audit(&groups(pairs));
        assert!((4.0 * audit.mean_penalty() - total).abs() < 1e-9, "{method}");
        assert_eq!(audit.blocking_pairs, blocking, "{method}");
    }
}

#[test]
fn a_gain_of_just_the_threshold_is_not_enough() {
    let case = Case { threshold: 0.02, ..demands() };
    assert_eq!(case.solve(Method::Stable).groups, groups("AD BC"));
}

#[test]
fn with_too_few_nodes_the_last_to_arrive_wait() {
    let case = Case { nodes: Some(1), ..demands() };
    for method in Method::all() {
        assert_eq!(case.solve(method).unseated, [2, 3], "{method}");
        assert_eq!(method.to_string().parse(), Ok(method));
    }
}

#[test]
fn shapley_shares_are_exact_or_within_their_errors() {
    let total = |set: u32| match set.count_ones() {
        0 | 1 => 0.0,
        _ => (0..3).map(|player| f64::from((set >> player & 1) * (player + 1))).sum(),
    };
    let exact = shapley::exact(3, total);
    let sampled = shapley::sampled(3, total, 2_000, &mut ChaCha8Rng::seed_from_u64(0));
    for (player, expected) in [1.5, 2.0, 2.5].into_iter().enumerate() {
        assert!((exact[player].value - expected).abs() < 1e-12);
        let Share { value, error } = sampled[player];
        assert!((value - expected).abs() < 4.0 * error && error < 0.1, "{value} {error}");
    }
}

#[test]
fn ranks_correlate_whatever_the_scale() {
    assert_eq!(rank_correlation(&[(1.0, 9.0), (2.0, 3.0), (7.0, 2.0)]), Some(-1.0));
    assert_eq!(rank_correlation(&[(1.0, 1.0), (2.0, 1.0)]), None);
}

#[test]
fn bandwidth_is_ranked_by_the_first_measure_that_every_app_has() {
    let case = demands();
    let stating = |app, bytes| {
        let stated = Particulars { bandwidth: Some(Bytes(bytes)), ..Particulars::default() };
        Job { particulars: Some(Arc::new(stated)), ..job(AppId(app)) }
    };
    let first_is_hungrier = |jobs: &[Job], kernel: [Option<f64>; 2]| {
        let ranks = Bandwidths::rank(jobs, |app| kernel[app.index()], case.problem().penalties);
        ranks.of(AppId(0)) > ranks.of(AppId(1))
    };
    let partly = [stating(0, 9), job(AppId(1))];
    assert!(first_is_hungrier(&[stating(0, 9), stating(1, 1)], [Some(1.0), Some(2.0)]));
    assert!(first_is_hungrier(&partly, [Some(2.0), Some(1.0)]));
    assert!(!first_is_hungrier(&partly, [Some(2.0), None]));
}
