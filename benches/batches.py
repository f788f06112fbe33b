"""Batches of real programs: corun with no flags, against the usual settings of GNU parallel."""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import THREAD_VARIABLES, Bench, Command

# Debian's own Python, whose NumPy uses Debian's OpenBLAS.
PYTHON = "/usr/bin/python3"
MELT = Path("/usr/share/lammps/examples/melt/in.melt")

EIGH = """
import sys, numpy
matrix = numpy.random.default_rng(int(sys.argv[1])).random((1100, 1100))
numpy.linalg.eigh(matrix + matrix.T)
"""
SWEEP = """
import numpy
values = numpy.ones(512 * 2**20 // 8)
for _ in range(25):
    values += 1
"""
LOOP = """
sum(number * number for number in range(20_000_000))
"""

CORUN_RUNS = ("corun, first run", "corun, second run", "corun, third run")
TARGETS = {CORUN_RUNS[0]: 1.25, CORUN_RUNS[2]: 1.05}
PROFILED = "corun, after profile"
PROFILED_TARGETS = {PROFILED: 0.9}
TWO_LEVELS_TARGETS = {CORUN_RUNS[0]: 1.2}

# Threads and ranks that spin can be a hundred times slower on crowded cores. A hand setting is
# stopped once it has taken this many times as long as another, since it cannot be the best.
PATIENCE = 4


def python_jobs(bench: Bench, script: str, source: str, count: int) -> list[str]:
    bench.write_lines(script, [source])
    return [f"{PYTHON} {script} {number}" for number in range(count)]


def threads(bench: Bench) -> list[str]:
    return python_jobs(bench, "eigh.py", EIGH, 3 * bench.cores)


def write_text(bench: Bench, name: str, words: int) -> None:
    generator = random.Random(0)
    vocabulary = [generator.randbytes(4).hex() for _ in range(5000)]
    bench.write_lines(name, generator.choices(vocabulary, k=words))


def tail(bench: Bench) -> list[str]:
    write_text(bench, "words.txt", 200_000 * bench.cores)
    # At its default block size, xz would give a file this small to one thread.
    compress = "xz -T{cores} --block-size=256KiB --keep --force words.txt"
    return [*python_jobs(bench, "eigh.py", EIGH, bench.cores), compress]


def mpi(bench: Bench) -> list[str]:
    # Longer than the example's 250 steps, so that starting MPI is not most of the job.
    melt = [line for line in MELT.read_text().splitlines() if not line.startswith("run")]
    bench.write_lines("melt.in", [*melt, "run 600"])
    return [
        f"mpirun -n {{cores}} lmp -in melt.in -screen none -log melt{number}.log"
        for number in range(bench.cores)
    ]


def memory(bench: Bench) -> list[str]:
    sweeps = python_jobs(bench, "sweep.py", SWEEP, bench.cores)
    return sweeps + python_jobs(bench, "loop.py", LOOP, bench.cores)


@dataclass(frozen=True)
class Batch:
    description: str
    # Writes the inputs, and returns the commands. Their number grows with the machine.
    prepare: Callable[[Bench], list[str]]
    # Its gain is in the choice of neighbours, which a few ordinary runs need not reveal.
    profiled: bool = False


BATCHES = {
    "threads": Batch("NumPy eigh", threads),
    "tail": Batch("NumPy eigh, then one xz -T{cores}", tail),
    "mpi": Batch("LAMMPS melts under mpirun -n {cores}", mpi),
    "memory": Batch("NumPy sweeps over 512 MB, then Python loops", memory, profiled=True),
}


def hand_settings(bench: Bench, lines: list[str]) -> dict[str, Command]:
    def at_width(width: int) -> str:
        filled = (line.replace("{cores}", str(width)) for line in lines)
        return bench.write_lines(f"width{width}.txt", filled)

    cores = bench.cores
    # Left to itself, every mpirun binds to the same first cores: too easy a rival.
    unbound = {"OMPI_MCA_hwloc_base_binding_policy": "none"}
    one_thread = unbound | dict.fromkeys(THREAD_VARIABLES, "1")
    return {
        "parallel, one at a time": bench.parallel(at_width(cores), 1, {}),
        # These oversubscribe: every job takes all the cores, by `{cores}` or by BLAS's default.
        **{
            f"parallel, {count} at once, all threads": bench.parallel(
                at_width(cores), count, unbound
            )
            for count in (2, cores)
        },
        f"parallel, {cores} at once, one thread": bench.parallel(at_width(1), cores, one_thread),
    }


def compare(name: str, bench: Bench) -> None:
    batch = BATCHES[name]
    lines = batch.prepare(bench)
    bench.heading(name, f"{len(lines)} jobs: {batch.description}")
    jobs = bench.write_lines(f"{name}.txt", lines)
    by_hand = hand_settings(bench, lines)
    # Fills the page cache, so that whoever goes first does not pay for it.
    limit = PATIENCE * bench.seconds(list(by_hand.values())[-1])

    # Settings take turns, so that a slow minute on the host falls on all of them.
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(bench.repeats):
        for label, command in by_hand.items():
            times[label].append(bench.seconds_within(limit, command))
        with bench.fresh_corun(jobs) as corun:
            for label in CORUN_RUNS:
                times[label].append(bench.seconds(corun))
        if batch.profiled:
            with bench.fresh_corun(jobs) as corun:
                bench.seconds(Command([str(bench.corun), "profile", jobs], corun.variables))
                times[PROFILED].append(bench.seconds(corun))
    best = min(statistics.median(times[label]) for label in by_hand)
    bench.compare_times(times, best, PROFILED_TARGETS if batch.profiled else TARGETS)


def two_levels(bench: Bench) -> None:
    """One job is several times as long as the other, and only running them can show that."""
    bench.heading("xz", "2 jobs: xz -6 and xz -0 of one text")
    write_text(bench, "text", 2_000_000 * bench.cores)
    compress = "xz -{} -T{cores} --block-size=1MiB -c text >/dev/null"
    levels = [":::", "6", "0"]
    all_threads = compress.replace("{cores}", str(bench.cores))
    by_hand = "parallel, 2 at once, all threads"
    parallel = Command(["parallel", "--plain", "-j2", all_threads, *levels])

    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(bench.repeats):
        times[by_hand].append(bench.seconds(parallel))
        with bench.fresh_corun(compress, *levels) as corun:
            for label in CORUN_RUNS:
                times[label].append(bench.seconds(corun))
    bench.compare_times(times, statistics.median(times[by_hand]), TWO_LEVELS_TARGETS)
