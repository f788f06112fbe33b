//! Independent simulations, on all cores.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// The results of `work` for each index below `count`, in order, from at most `most_threads` threads.
pub fn on_all_cores<Output: Send>(
    count: usize,
    most_threads: usize,
    work: impl Fn(usize) -> Output + Sync,
) -> Vec<Output> {
    let next = AtomicUsize::new(0);
    let take_work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(indices.take_while(|&index| index < count).map(|index| (index, work(index))))
    };
    let threads =
        thread::available_parallelism().map_or(1, usize::from).min(count).min(most_threads);
    let mut results = thread::scope(|scope| {
        // Under a limit on threads, those that could be started do all the work.
        let start = |_| thread::Builder::new().spawn_scoped(scope, take_work).ok();
        let others = Vec::from_iter((1..threads).map_while(start));
        let mut results = take_work();
        results.extend(others.into_iter().flat_map(|other| {
            other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }));
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
