#!/usr/bin/env python3
"""Measures corun beside the best setting of xargs, with real processes on emulated CPUs.

Nothing tells corun how long a job is. Needs the kit that tests/guest/make-kit makes. Each repeat
draws other jobs. Exits with 1 if a target is missed.
"""

import argparse
import heapq
import math
import os
import random
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import journal
from batches import CORUN_RUNS
from harness import Bench, Command, main

GUEST = Path(__file__).resolve().parent.parent / "tests/guest/guest"
DEFAULT_CPUS = 32
FIRST_RUN_TARGET = 1.3
XARGS = "xargs"

# The guest times its own commands, which leaves out the boot. It first reads the programs, since
# their first use would otherwise wait for the host's files.
SCRIPT = """
cat $(type -p corun amdahl xargs) > /dev/null
export CORUN_HOME=$HOME/corun
timed() {{ start=$EPOCHREALTIME; "$@"; echo "$start $EPOCHREALTIME" >> results/times; }}
by_hand() {{ {by_hand}; }}
timed by_hand
for run in 1 2 3; do timed corun run jobs.toml; done
cp -r "$CORUN_HOME/runs" results
"""


@dataclass(frozen=True)
class Job:
    """A run of tests/guest/amdahl.c. The fields are its arguments, in seconds."""

    serial: float
    parallel: float
    overhead: float = 0

    def seconds(self, threads: int) -> float:
        return self.serial + self.parallel / threads + self.overhead * (threads - 1)

    @property
    def arguments(self) -> str:
        """All but the last, which is the number of threads."""
        return f"-o {self.overhead:.4f} {self.serial:.3f} {self.parallel:.3f}"


# Each job waits for the job that has its place in the stage before.
Stages = Sequence[Sequence[Job]]


def of_length(seconds: float, serial_share: float) -> Job:
    # In the guest, anything much shorter than this is noise.
    seconds = max(seconds, 2)
    return Job(seconds * serial_share, seconds * (1 - serial_share))


def unequal(cpus: int, draw: random.Random) -> Stages:
    return [[of_length(8 * draw.lognormvariate(0, 1), 0.03) for _ in range(cpus * 9 // 8)]]


def similar(cpus: int, draw: random.Random) -> Stages:
    return [[of_length(3 * cpus * draw.uniform(0.85, 1.15), 1 / cpus) for _ in range(5)]]


def equal(cpus: int, draw: random.Random) -> Stages:
    return [[of_length(draw.uniform(12, 14), 0.1)] * round(cpus * 1.1)]


def peak(cpus: int, draw: random.Random) -> Stages:
    fastest_on = cpus * 7 / 32
    lengths = [7 * fastest_on * draw.uniform(0.85, 1.15) for _ in range(2)]
    return [[Job(0, length, overhead=length / fastest_on**2) for length in lengths]]


def pipeline(cpus: int, draw: random.Random) -> Stages:
    sizes = [draw.lognormvariate(0, 0.4) for _ in range(cpus * 10 // 32)]
    lengths_and_serial_shares = [(24, 0.02), (5, 0.6), (10, 0.1)]
    return [
        [of_length(length * size, share) for size in sizes]
        for length, share in lengths_and_serial_shares
    ]


@dataclass(frozen=True)
class Family:
    description: str
    draw: Callable[[int, random.Random], Stages]
    third_run_target: float = 0.95


FAMILIES = {
    "unequal": Family("jobs of log-normal length", unequal),
    "similar": Family("a few jobs within 15% of one length", similar),
    "equal": Family("equal jobs, a tenth more than the CPUs", equal),
    # xargs runs both at their fastest, so no schedule can be faster than it.
    "peak": Family("two jobs that slow down past 7/32 of the CPUs", peak, third_run_target=1.1),
    "pipeline": Family("samples of unequal size through three stages", pipeline),
}


@dataclass(frozen=True, order=True)
class Setting:
    """A way to run one stage under xargs, and the time that it must take."""

    seconds: float
    threads: int
    at_once: int


def settings(jobs: Sequence[Job], cpus: int) -> Iterator[Setting]:
    """Every thread count, with as many jobs at once as fit. Fewer at once are never faster."""
    for threads in range(1, cpus + 1):
        free_at = [0.0] * (cpus // threads)
        for job in jobs:
            heapq.heapreplace(free_at, free_at[0] + job.seconds(threads))
        yield Setting(max(free_at), threads, at_once=len(free_at))


def lower_bound(stages: Stages, cpus: int) -> float:
    """No schedule is shorter than the work spread evenly, or than a chain at its fastest."""

    def fastest(job: Job) -> float:
        return min(map(job.seconds, range(1, cpus + 1)))

    work = sum(job.seconds(1) for stage in stages for job in stage)
    return max(work / cpus, *(sum(map(fastest, chain)) for chain in zip(*stages, strict=True)))


def job_file(stages: Stages) -> Iterator[str]:
    for stage, jobs in enumerate(stages, 1):
        for place, job in enumerate(jobs, 1):
            yield "[[job]]"
            yield f'name = "stage{stage}-{place}"'
            # The stages of a real pipeline are different programs.
            yield f'app = "stage{stage}"'
            yield f'run = "amdahl {job.arguments} {{cores}}"'
            if stage > 1:
                yield f'after = "stage{stage - 1}-{place}"'


def race(bench: Bench, cpus: int, stages: Stages, best: Sequence[Setting]) -> list[float]:
    """Boots a guest, and returns the seconds of xargs and of each run of corun.

    The runs' journals stay in `results/runs` until the next race.
    """
    by_hand = []
    for number, (jobs, setting) in enumerate(zip(stages, best, strict=True)):
        lines = (f"{job.arguments} {setting.threads}" for job in jobs)
        arguments = bench.write_lines(f"stage{number}.txt", lines)
        by_hand.append(f"xargs -P {setting.at_once} -L 1 amdahl < {arguments}")
    bench.write_lines("jobs.toml", job_file(stages))
    script = bench.write_lines("race.sh", [SCRIPT.format(by_hand="; ".join(by_hand))])

    # The guest finds a program by the name of its file.
    corun = shutil.copy(bench.corun, bench.folder / "corun")
    results = bench.folder / "results"
    shutil.rmtree(results, ignore_errors=True)
    results.mkdir()
    # Under root, the guest's user is nobody, who must read the jobs and write the results.
    bench.folder.chmod(0o755)
    if os.geteuid() == 0:
        shutil.chown(results, "nobody")
    limit = 120 + math.ceil(30 * sum(setting.seconds for setting in best))
    machine = ["-t", f"2x{cpus // 4}x2", "-m", "32768", "-T", str(limit)]
    files = ["-b", str(corun), "-w", str(bench.folder)]
    bench.seconds(Command([str(GUEST), *machine, *files, "bash", "-eu", script]))
    spans = map(str.split, (results / "times").read_text().splitlines())
    return [float(end) - float(start) for start, end in spans]


def compare(name: str, bench: Bench, cpus: int, seed: int, show_grants: bool) -> None:
    family = FAMILIES[name]
    stages = family.draw(cpus, random.Random(seed))
    count = sum(map(len, stages))
    bench.heading(name, f"{count} jobs on {cpus} emulated CPUs, seed {seed}: {family.description}")
    best = [min(settings(jobs, cpus)) for jobs in stages]
    chosen = ", then ".join(f"{setting.at_once} x {setting.threads}" for setting in best)
    bench.row("xargs, jobs at once x threads", chosen)

    times = {
        "lower bound, calculated": lower_bound(stages, cpus),
        "xargs, calculated": sum(setting.seconds for setting in best),
        **dict(zip((XARGS, *CORUN_RUNS), race(bench, cpus, stages, best), strict=True)),
    }
    targets = {CORUN_RUNS[0]: FIRST_RUN_TARGET, CORUN_RUNS[2]: family.third_run_target}
    for label, seconds in times.items():
        bench.ratio_row(label, f"{seconds:6.2f} s", seconds / times[XARGS], targets.get(label))
    if show_grants:
        journals = sorted(bench.folder.glob("results/runs/*/journal.jsonl"))
        for label, path in zip(CORUN_RUNS, journals, strict=True):
            print(f"\n  {label}", *journal.actions(path), sep="\n  ")


def every_family(bench: Bench) -> None:
    """One seed of each, whatever the repeats, since that takes ten minutes and varies little."""
    for name in FAMILIES:
        compare(name, bench, DEFAULT_CPUS, seed=0, show_grants=False)


def every_seed(name: str, options: argparse.Namespace, bench: Bench) -> None:
    for seed in range(bench.repeats):
        compare(name, bench, options.cpus, seed, options.grants)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument(
        "--cpus",
        type=int,
        choices=range(16, 129, 16),
        default=DEFAULT_CPUS,
        help="on two sockets, with two threads to a core",
    )
    parser.add_argument("--grants", action="store_true", help="print what each run decided")
    chosen_options, _ = parser.parse_known_args()
    parts = {name: partial(every_seed, name, chosen_options) for name in FAMILIES}
    sys.exit(main(__doc__, parts, repeats=1, own_options=[parser]))
