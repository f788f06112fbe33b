//! What a command says about its own ranks and threads.

use super::call::{Call, Count, is_among, option_value};
use super::script::Script;
use crate::model::{Cores, Span};

/// Options that mean threads on these programs alone.
const THREAD_OPTIONS: &[(&str, &str)] = &[
    ("xz unxz xzcat lzma zstd zstdmt lz4", "-T"),
    ("pigz unpigz pbzip2 pzstd", "-p --processes"),
    ("lbzip2 plzip pytest", "-n"),
    ("make gmake ninja cargo ctest scons parallel", "-j --jobs"),
    ("cmake", "-j --parallel"),
    ("sort", "--parallel"),
    ("xargs", "-P --max-procs"),
    ("samtools bgzip", "-@"),
    ("bwa bwa-mem2 minimap2 julia", "-t"),
    ("bowtie bowtie2 hisat2", "-p"),
    ("STAR", "--runThreadN"),
];

/// Options that mean threads on any program.
const COMMON_THREAD_OPTIONS: &str =
    "--threads -threads --nthreads --num-threads --num_threads -num_threads";

/// How deep `sh -c` is followed.
const DEEPEST_SCRIPT: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Parallelism {
    /// The most cores that any of the commands asks for by number.
    pub literal: Option<Cores>,
    pub ranks: Option<Count>,
    /// The user sets `OMP_NUM_THREADS` in the command.
    pub sets_openmp: bool,
    /// The most nodes that an `srun` asks for.
    pub span: Option<Span>,
    runs_gromacs: bool,
    gromacs: Option<Gromacs>,
}

/// `gmx mdrun` dies when `OMP_NUM_THREADS` differs from `-ntomp` or exceeds `-nt`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Gromacs {
    ThreadsPerRank(Count),
    Total,
}

impl Parallelism {
    /// `openmp_threads` is the `OMP_NUM_THREADS` of the job's own environment.
    pub fn of(script: &Script, openmp_threads: Option<Count>) -> Self {
        let mut found = Self::default();
        found.scan(script, openmp_threads, 0);
        found
    }

    fn scan(&mut self, script: &Script, mut exported: Option<Count>, depth: usize) {
        for call in script.commands.iter().map(Call::of) {
            self.sets_openmp |= call.openmp_threads.is_some();
            self.span = self.span.max(call.span);
            let openmp_threads = call.openmp_threads.or(exported);
            if call.program.is_empty() {
                exported = openmp_threads;
                continue;
            }
            let option = |names| option_value(call.arguments, names).map(Count::read);
            let own = THREAD_OPTIONS.iter().find(|(programs, _)| is_among(call.name(), programs));
            let mut ranks = call.ranks;
            let mut threads = own
                .and_then(|(_, names)| option(names))
                .or_else(|| option(COMMON_THREAD_OPTIONS))
                .or(openmp_threads);
            let mut total = None;
            if call.name().starts_with("gmx") || call.name().starts_with("mdrun") {
                self.runs_gromacs = true;
                let per_rank = option("-ntomp");
                total = option("-nt");
                ranks = ranks.or(option("-ntmpi"));
                threads = per_rank.or(threads);
                let stated =
                    per_rank.map(Gromacs::ThreadsPerRank).or(total.map(|_| Gromacs::Total));
                self.gromacs = stated.or(self.gromacs);
            }
            let factors = [ranks, threads].into_iter().flatten().filter_map(Count::literal);
            let width = total.and_then(Count::literal).or(factors.reduce(u32::saturating_mul));
            self.literal = self.literal.max(width.map(|width| Cores(width.min(u32::MAX - 1))));
            self.ranks = match (self.ranks, ranks) {
                (Some(Count::Literal(ours)), Some(Count::Literal(theirs))) => {
                    Some(Count::Literal(ours.max(theirs)))
                }
                (None | Some(Count::Literal(_)), Some(_)) => ranks,
                _ => self.ranks,
            };
            if let Some(inner) = call.inner_script().filter(|_| depth < DEEPEST_SCRIPT) {
                self.scan(&inner, openmp_threads, depth + 1);
            }
        }
    }

    /// GROMACS has ranks even without a launcher, as threads that spin.
    pub fn has_ranks(&self) -> bool {
        self.ranks.is_some() || self.runs_gromacs
    }

    /// The threads of each process when the job has `width` cores. `None` if it must not be told.
    pub fn threads(&self, width: Cores) -> Option<u32> {
        match (self.gromacs, self.ranks) {
            (Some(Gromacs::ThreadsPerRank(Count::Literal(threads))), _) => Some(threads),
            (Some(Gromacs::ThreadsPerRank(Count::Granted)), _) | (None, None) => Some(width.0),
            (Some(_), _) => None,
            (None, Some(Count::Literal(ranks))) => Some((width.0 / ranks).max(1)),
            (None, Some(_)) => Some(1),
        }
    }
}
