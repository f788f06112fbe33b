use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn cpus(numbers: impl IntoIterator<Item = u32>) -> CpuSet {
    numbers.into_iter().map(CpuId).collect()
}

fn grant(topology: &Topology, busy: &[u32], count: u32, keep: &[u32]) -> String {
    let free = topology.cpus.difference(&cpus(busy.iter().chain(keep).copied()));
    choose_cpus(topology, &free, Cores(count), &cpus(keep.iter().copied())).to_string()
}

fn spanned(level: &[CpuSet], grant: &CpuSet) -> usize {
    level.iter().filter(|domain| !domain.intersection(grant).is_empty()).count()
}

fn subset(all: &CpuSet, bits: u64) -> CpuSet {
    all.iter()
        .zip(0..)
        .filter(|(_, index)| bits >> (index % 64) & 1 == 1)
        .map(|(cpu, _)| cpu)
        .collect()
}

fn every_grant(free: &CpuSet, count: Cores) -> Vec<CpuSet> {
    let choices = (0..1u64 << free.count().0).filter(|bits| bits.count_ones() == count.0);
    choices.map(|bits| subset(free, bits)).collect()
}

#[test]
fn a_narrow_job_fills_the_smallest_hole() {
    let topology = Topology::regular(16, 1, [4, 8, 8]);
    assert_eq!(grant(&topology, &[0, 12, 13], 2, &[]), "14-15");
    assert_eq!(grant(&topology, &[0, 12, 13], 3, &[]), "1-3");
}

#[test]
fn an_idle_package_is_left_whole() {
    assert_eq!(grant(&Topology::regular(16, 1, [4, 8, 8]), &[8, 9, 10, 11], 4, &[]), "12-15");
}

#[test]
fn a_distant_idle_core_beats_a_sibling() {
    assert_eq!(grant(&Topology::regular(4, 2, [2, 2, 2]), &[0, 1, 2], 1, &[]), "3");
}

#[test]
fn a_job_doubles_up_on_its_own_cores_before_those_of_others() {
    assert_eq!(grant(&Topology::regular(4, 2, [4, 4, 4]), &[0, 1], 4, &[]), "2-3,6-7");
}

#[test]
fn types_are_mixed_only_when_none_has_enough() {
    let mut topology = Topology::regular(10, 1, [10, 10, 10]);
    topology.core_types = vec![cpus(6..10), cpus(0..6)];
    assert_eq!(grant(&topology, &[], 3, &[]), "6-8");
    assert_eq!(grant(&topology, &[], 5, &[]), "0-4");
    assert_eq!(grant(&topology, &[], 7, &[]), "0-2,6-9");
    assert_eq!(grant(&topology, &[], 1, &[0]), "1");
}

#[test]
fn a_widened_job_stays_near_its_cpus() {
    let topology = Topology::regular(16, 1, [4, 8, 8]);
    assert_eq!(grant(&topology, &[0, 1, 2], 1, &[12]), "13");
    assert_eq!(grant(&topology, &[8, 9, 10, 13, 14], 2, &[12]), "11,15");
}

#[test]
fn nodes_that_are_smaller_than_a_cache_are_respected() {
    assert_eq!(grant(&Topology::regular(8, 1, [8, 4, 8]), &[0, 1], 3, &[]), "4-6");
}

const ANYWHERE: Leeway = Leeway { spreads: true, crosses_caches: true };

fn free_of(topology: &Topology, holdings: &[Holding]) -> CpuSet {
    holdings.iter().fold(topology.cpus.clone(), |free, holding| free.difference(&holding.cpus))
}

/// Starts jobs of these `widths` beside those that run, as one decision does.
fn start(topology: &Topology, holdings: &mut Vec<Holding>, widths: &[u32]) -> Vec<String> {
    holdings.iter_mut().for_each(|holding| holding.is_new = false);
    for &width in widths {
        let free = free_of(topology, holdings);
        let cpus = choose_cpus(topology, &free, Cores(width), &CpuSet::default());
        holdings.push(Holding { cpus, is_new: true });
    }
    regroup(topology, &free_of(topology, holdings), holdings, ANYWHERE);
    holdings.iter().map(|holding| holding.cpus.to_string()).collect()
}

fn running(masks: impl IntoIterator<Item = CpuSet>) -> Vec<Holding> {
    masks.into_iter().map(|cpus| Holding { cpus, is_new: false }).collect()
}

#[test]
fn two_wide_jobs_get_a_socket_each_and_a_lone_one_gets_every_core() {
    let (topology, sockets) = (Topology::regular(16, 2, [8; 3]), ["0-7,16-23", "8-15,24-31"]);
    assert_eq!(start(&topology, &mut Vec::new(), &[16, 16]), sockets);

    let mut holdings = Vec::new();
    assert_eq!(start(&topology, &mut holdings, &[16]), ["0-15"]);
    assert_eq!(start(&topology, &mut holdings, &[16]), sockets);
    holdings.pop();
    start(&topology, &mut holdings, &[]);
    assert_eq!(spanned(&topology.cores, &holdings[0].cpus), 16);
}

#[test]
fn jobs_that_can_have_a_socket_and_cores_to_themselves_do() {
    let topology = Topology::regular(16, 2, [8; 3]);
    let pairs = (9..=16).map(|width| vec![width; 2]);
    let mixes = [vec![8, 8, 16], vec![8; 4], vec![4; 8], [vec![1; 16], vec![16]].concat()];
    for widths in pairs.chain(mixes) {
        let mut holdings = Vec::new();
        let masks = start(&topology, &mut holdings, &widths);
        let wide = || holdings.iter().map(|own| &own.cpus).filter(|cpus| cpus.count().0 > 1);
        assert!(wide().all(|cpus| spanned(&topology.packages, cpus) == 1), "{masks:?}");
        for core in &topology.cores {
            let holders = wide().filter(|cpus| cpus.overlap(core).0 > 0).count();
            assert!(holders <= 1, "{masks:?}");
        }
        let busy = topology.cpus.difference(&free_of(&topology, &holdings));
        assert_eq!(spanned(&topology.cores, &busy), 16, "{masks:?}");
    }
}

#[test]
fn jobs_that_grew_into_each_others_sockets_trade_back() {
    let topology = Topology::regular(16, 1, [8; 3]);
    let mut holdings = running([cpus((0..6).chain(14..16)), cpus(6..14)]);
    assert_eq!(start(&topology, &mut holdings, &[]), ["0-7", "8-15"]);
}

#[test]
fn a_running_job_is_not_pushed_away_from_its_memory() {
    let topology = Topology::regular(4, 1, [2; 3]);
    let mut holdings = running([cpus([0, 2]), cpus([1]), cpus([3])]);
    assert_eq!(start(&topology, &mut holdings, &[]), ["0,2", "1", "3"]);
}

#[test]
fn the_last_jobs_leave_a_shared_core_for_the_nearest_idle_one() {
    let topology = Topology::regular(4, 2, [2; 3]);
    let mut holdings = running([cpus([3]), cpus([7])]);
    let (free, before) = (free_of(&topology, &holdings), holdings.clone());
    regroup(&topology, &free, &mut holdings, Leeway { spreads: false, ..ANYWHERE });
    assert_eq!(holdings, before);
    assert_eq!(start(&topology, &mut holdings, &[]), ["2", "7"]);
}

#[test]
fn a_shrinking_job_keeps_whole_cores_where_it_has_most() {
    let topology = Topology::regular(16, 2, [8; 3]);
    let held = cpus((0..2).chain(8..14).chain(26..30));
    assert_eq!(keep_cpus(&topology, &held, Cores(4)).to_string(), "10-11,26-27");
    assert_eq!(keep_cpus(&topology, &held, Cores(10)).to_string(), "8-13,26-29");
}

/// Jobs start, grow, shrink and end at random on 128 CPUs that stay nearly full.
#[test]
fn masks_stay_compact_as_cores_come_and_go() {
    use rand::{RngExt, SeedableRng};
    let topology = Topology::regular(64, 2, [8, 64, 64]);
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut holdings: Vec<Holding> = Vec::new();
    let (mut caches, mut fewest_caches, mut cores, mut fewest_cores) = (0, 0, 0, 0);
    for _ in 0..300 {
        let (free, count) = (free_of(&topology, &holdings), Cores(random.random_range(1..=12)));
        let job = random.random_range(0..holdings.len().max(1));
        match (free.is_empty(), holdings.get_mut(job), random.random_bool(0.5)) {
            (true, Some(own), true) if own.cpus.count() > count => {
                own.cpus = keep_cpus(&topology, &own.cpus, count);
            }
            (true, ..) => drop(holdings.remove(job)),
            (false, Some(own), true) => {
                own.cpus = own.cpus.union(&choose_cpus(&topology, &free, count, &own.cpus));
            }
            (false, ..) => drop(start(&topology, &mut holdings, &[count.0])),
        }
        let free = free_of(&topology, &holdings);
        regroup(&topology, &free, &mut holdings, Leeway { spreads: false, ..ANYWHERE });
        for Holding { cpus, .. } in holdings.iter().filter(|_| free.is_empty()) {
            caches += spanned(&topology.caches, cpus);
            fewest_caches += cpus.count().0.div_ceil(16) as usize;
            cores += spanned(&topology.cores, cpus);
            fewest_cores += cpus.count().0.div_ceil(2) as usize;
        }
    }
    assert!(caches * 100 < fewest_caches * 120, "{caches} caches, of at least {fewest_caches}");
    assert!(cores * 100 < fewest_cores * 105, "{cores} cores, of at least {fewest_cores}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_grant_is_as_many_free_cpus_as_were_asked_for(
        cores in 1..70u32,
        threads in 1..=4u32,
        sizes in [1..9u32, 1..20u32, 1..40u32],
        fast in 0..70u32,
        (free, keep) in any::<(u64, u64)>(),
        count in 0..100u32,
    ) {
        let mut topology = Topology::regular(cores, threads, sizes);
        let fast = cpus((0..cores * threads).filter(|cpu| cpu % cores < fast));
        topology.core_types = vec![fast.clone(), topology.cpus.difference(&fast)];
        let free = subset(&topology.cpus, free);
        let keep = subset(&topology.cpus, keep & keep >> 1).difference(&free);
        let chosen = choose_cpus(&topology, &free, Cores(count), &keep);
        prop_assert!(chosen.is_subset(&free));
        prop_assert_eq!(chosen.count(), free.count().min(Cores(count)));
    }

    #[test]
    fn trades_keep_each_jobs_cores_and_never_make_the_node_worse(
        (cores, threads, fast) in (1..24u32, 1..=4u32, 0..24u32),
        sizes in [1..9u32, 1..12u32, 1..24u32],
        holders in prop::collection::vec(0..8usize, 96),
        (spreads, crosses_caches, are_new) in any::<(bool, bool, [bool; 5])>(),
    ) {
        let mut topology = Topology::regular(cores, threads, sizes);
        let fast = cpus((0..cores * threads).filter(|cpu| cpu % cores < fast));
        topology.core_types = vec![fast.clone(), topology.cpus.difference(&fast)];
        let held_by = |job| cpus((0..cores * threads).filter(|&cpu| holders[cpu as usize] == job));
        let before = Vec::from_iter((0..5).map(|job| Holding { cpus: held_by(job), is_new: are_new[job] }));
        let (unmovable, leeway) = (held_by(5), Leeway { spreads, crosses_caches });
        let free = |holdings: &[Holding]| free_of(&topology, holdings).difference(&unmovable);
        let mut after = before.clone();
        regroup(&topology, &free(&before), &mut after, leeway);

        prop_assert_eq!(free(&after).count(), free(&before).count());
        for (old, new) in before.iter().zip(&after) {
            let caches = topology.caches.iter().filter(|_| !crosses_caches);
            for zone in topology.core_types.iter().chain(caches) {
                prop_assert_eq!(zone.overlap(&old.cpus), zone.overlap(&new.cpus));
            }
        }
        let cost = |holdings: &[Holding]| {
            let mut levels = [&topology.packages, &topology.numa_nodes, &topology.caches, &topology.cores];
            levels[..3].sort_by_key(|level| level.len());
            let idle = topology.cores.iter().filter(|core| core.is_subset(&free(holdings))).count();
            (idle, levels.map(|level| holdings.iter().map(|own| spanned(level, &own.cpus)).sum::<usize>()))
        };
        prop_assert!(after == before || cost(&after) < cost(&before));
        let mut again = after.clone();
        regroup(&topology, &free(&after), &mut again, leeway);
        prop_assert_eq!(again, after);
    }

    #[test]
    fn a_shrunk_mask_spans_the_fewest_packages(held: u64, count in 1..7u32) {
        let topology = Topology::regular(6, 2, [1, 2, 2]);
        let held = subset(&topology.cpus, held | held >> 16);
        let count = held.count().min(Cores(count));
        let kept = keep_cpus(&topology, &held, count);
        let others = every_grant(&held, count);
        prop_assert!(others.contains(&kept));
        let fewest = others.iter().map(|other| spanned(&topology.packages, other)).min();
        prop_assert_eq!(Some(spanned(&topology.packages, &kept)), fewest);
    }

    #[test]
    fn no_other_grant_uses_more_idle_cores(threads in 2..=3u32, free: u64, count in 1..7u32) {
        let topology = Topology::regular(12 / threads, threads, [2, 2, 4]);
        let free = subset(&topology.cpus, free | free >> 16);
        let count = free.count().min(Cores(count));
        let idle: Vec<CpuSet> =
            topology.cores.iter().filter(|core| core.is_subset(&free)).cloned().collect();
        let chosen = choose_cpus(&topology, &free, count, &CpuSet::default());
        let most = every_grant(&free, count).iter().map(|other| spanned(&idle, other)).max();
        prop_assert_eq!(Some(spanned(&idle, &chosen)), most);
    }

    #[test]
    fn no_other_grant_is_more_compact(
        sizes in prop::sample::select(vec![[2, 4, 8], [3, 6, 6], [1, 2, 4], [2, 6, 12], [3; 3]]),
        free: u64,
        count in 1..9u32,
    ) {
        let topology = Topology::regular(12, 1, sizes);
        let free = subset(&topology.cpus, free | free >> 16);
        let count = free.count().min(Cores(count));
        let chosen = choose_cpus(&topology, &free, count, &CpuSet::default());
        let mut others = every_grant(&free, count);
        for level in [&topology.packages, &topology.numa_nodes, &topology.caches] {
            let fewest = others.iter().map(|other| spanned(level, other)).min();
            prop_assert_eq!(Some(spanned(level, &chosen)), fewest);
            // Below the widest level that a grant must straddle, the search is only greedy.
            if fewest > Some(1) {
                break;
            }
            others.retain(|other| Some(spanned(level, other)) == fewest);
        }
    }
}
