#!/usr/bin/env python3
"""Simulates batches on many cores, and compares each run with the best fixed setting.

A fixed setting is one thread count for all jobs, with as many at once as fit, in list order. The
best is found here by trying all, on the jobs' true lengths. corun starts with no measurements.
Needs the public data. Exits with 1 if a target is missed.
"""

import csv
import heapq
import math
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import geometric_mean

from harness import Bench, main, public_data

CORE_COUNTS = (16, 48, 128)
RUNS = 5
SIZE_ERROR = 0.15

# The time on 1, 2, 3 and so on cores, relative to that on one.
Curve = list[float]


def law(serial: float, crosstalk: float = 0.0, most_threads: int = max(CORE_COUNTS)) -> Curve:
    threads = (min(cores, most_threads) for cores in range(1, max(CORE_COUNTS) + 1))
    return [serial + (1 - serial) / count + crosstalk * (count - 1) for count in threads]


def peaking(serial: float, peak: int) -> Curve:
    return law(serial, (1 - serial) / peak**2)


def measured(app: str) -> Curve:
    """A published curve up to 48 cores. Beyond those it follows the law that fits it best."""
    with (public_data() / "measurements/scaling.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["machine"] == "opteron48"]
    times = {int(row["cores"]): float(row["seconds"]) for row in rows if row["app"] == app}
    known = [times[cores] / times[1] for cores in sorted(times)]

    def misfit(curve: Curve) -> float:
        return sum(math.log(ours / theirs) ** 2 for ours, theirs in zip(curve, known, strict=False))

    crosstalks = [0.0, *(1e-5 * 2**step for step in range(9))]
    laws = (law(0.9**step, crosstalk) for step in range(70) for crosstalk in crosstalks)
    best = min(laws, key=misfit)
    return known + [time * known[-1] / best[len(known) - 1] for time in best[len(known) :]]


@dataclass(frozen=True)
class Job:
    app: int
    # What the job file states, if anything.
    work: float | None
    after: Sequence[int] = ()


@dataclass(frozen=True)
class Batch:
    jobs: list[Job]
    size_error: float = SIZE_ERROR
    # Curves that take the place of the drawn ones.
    curves: list[Curve] = field(default_factory=list)


def similar(cores: int, draw: random.Random) -> Batch:
    return Batch([Job(0, draw.uniform(0.8, 1.2)) for _ in range(5)])


def peaked(cores: int, draw: random.Random) -> Batch:
    return Batch([Job(0, 1.0)] * 2, curves=[peaking(draw.uniform(0.1, 0.25), 7)])


def equal(cores: int, draw: random.Random) -> Batch:
    return Batch([Job(0, 1.0)] * round(cores * 1.1))


def unequal(cores: int, draw: random.Random) -> Batch:
    return Batch([Job(0, draw.lognormvariate(0, 1)) for _ in range(cores * 5 // 3)])


def unsized(cores: int, draw: random.Random) -> Batch:
    return Batch([Job(0, None)] * (cores * 5 // 3), size_error=1.0)


def five_apps(cores: int, draw: random.Random) -> Batch:
    return Batch([Job(index % 5, draw.lognormvariate(0, 0.5)) for index in range(20)])


def pipeline(cores: int, draw: random.Random) -> Batch:
    jobs: list[Job] = []
    for _ in range(10):
        work = draw.lognormvariate(0, 0.4)
        for stage in range(3):
            jobs.append(Job(stage, work, [len(jobs) - 1] if stage else []))
    return Batch(jobs)


def fork_and_join(cores: int, draw: random.Random) -> Batch:
    middle = [Job(1, draw.lognormvariate(0, 0.3), [0]) for _ in range(30)]
    return Batch([Job(0, 3.0), *middle, Job(2, 3.0, range(1, 31))])


FAMILIES: dict[str, Callable[[int, random.Random], Batch]] = {
    "5 similar jobs": similar,
    "2 jobs fastest on 7 cores": peaked,
    "equal jobs, a tenth over the cores": equal,
    "log-normal sizes, stated": unequal,
    "log-normal sizes, not stated": unsized,
    "20 jobs of five apps": five_apps,
    "10 samples through three stages": pipeline,
    "one job, then 30, then one": fork_and_join,
}


def in_list_order(jobs: list[Job], times: list[float], at_once: int) -> float:
    """The makespan when each free slot takes the first job of the list that is ready."""
    waiting, ended, now = list(range(len(jobs))), set[int](), 0.0
    running: list[tuple[float, int]] = []
    while waiting or running:
        ready = [job for job in waiting if ended.issuperset(jobs[job].after)]
        for job in ready[: at_once - len(running)]:
            waiting.remove(job)
            heapq.heappush(running, (now + times[job], job))
        now, job = heapq.heappop(running)
        ended.add(job)
    return now


def lower_bound(jobs: list[Job], times: list[list[float]], cores: int) -> float:
    """No schedule ends before this.

    A job has at most the deadline less the shortest chains before and after it. Its cheapest width
    that is so fast gives its least core-seconds, and those of all jobs must fit the deadline.
    """
    fastest = [min(own) for own in times]
    before, behind = [0.0] * len(jobs), [0.0] * len(jobs)
    for index, job in enumerate(jobs):
        before[index] = max((before[other] + fastest[other] for other in job.after), default=0.0)
    for index, job in reversed(list(enumerate(jobs))):
        for other in job.after:
            behind[other] = max(behind[other], behind[index] + fastest[index])

    def area(index: int, deadline: float) -> float:
        limit = deadline - before[index] - behind[index]
        areas = (time * width for width, time in enumerate(times[index], 1) if time <= limit)
        return min(areas, default=math.inf)

    low, high = 0.0, sum(own[0] for own in times)
    while high > low * 1.002:
        middle = (low + high) / 2
        fits = sum(area(index, middle) for index in range(len(jobs))) <= middle * cores
        low, high = (low, middle) if fits else (middle, high)
    return low


def job_file(bench: Bench, jobs: list[Job], *keys: str) -> str:
    lines = []
    for index, job in enumerate(jobs):
        lines += ["[[job]]", f'name = "j{index}"', f'app = "a{job.app}"', *keys]
        lines += [f'run = "a{job.app} {index} {{cores}}"']
        lines += [f"after = {[f'j{other}' for other in job.after]}"]
        lines += [f"work = {job.work}"] if job.work else []
    return bench.write_lines("jobs.toml", lines)


@dataclass(frozen=True)
class Outcome:
    # For each run, its makespan over that of the best fixed setting.
    ratios: list[float]
    # The lower bound, likewise.
    bound: float


def trial(bench: Bench, family: str, cores: int, pool: list[Curve], seed: int) -> Outcome:
    draw = random.Random(f"{family} {seed}")
    batch = FAMILIES[family](cores, draw)
    apps = 1 + max(job.app for job in batch.jobs)
    others = [curve for curve in pool if curve is not pool[seed % len(pool)]]
    curves = batch.curves or [pool[seed % len(pool)], *draw.sample(others, apps - 1)]
    rows = ["app,cores,seconds"]
    for app, curve in enumerate(curves):
        level = 300 * draw.lognormvariate(0, 0.7)
        rows += [f"a{app},{width},{level * time}" for width, time in enumerate(curve[:cores], 1)]
    terms = ["--truth", bench.write_lines("truth.csv", rows), "--processors", str(cores)]
    terms += ["--size-error", str(batch.size_error), "--seed", str(seed)]

    # A run with every job on one core shows the true sizes that the seed drew.
    narrow = job_file(bench, batch.jobs, "cores = 1")
    bench.result("simulate", narrow, *terms, "--schedule", "narrow.csv")
    with (bench.folder / "narrow.csv").open() as file:
        sizes = {row["name"]: float(row["execution_time"]) for row in csv.DictReader(file)}
    times = [
        [sizes[f"j{index}"] * time for time in curves[job.app][:cores]]
        for index, job in enumerate(batch.jobs)
    ]
    fixed = min(
        in_list_order(batch.jobs, [own[width - 1] for own in times], cores // width)
        for width in range(1, cores + 1)
    )
    result = bench.result("simulate", job_file(bench, batch.jobs), *terms, "--runs", str(RUNS))
    ratios = [run["makespan"] / fixed for run in result["runs"]]
    return Outcome(ratios, lower_bound(batch.jobs, times, cores) / fixed)


def mean(outcomes: list[Outcome]) -> Outcome:
    ratios = [geometric_mean(outcome.ratios[run] for outcome in outcomes) for run in range(RUNS)]
    return Outcome(ratios, geometric_mean(outcome.bound for outcome in outcomes))


def cells(outcome: Outcome) -> str:
    runs = " ".join(f"{ratio:5.2f}" for ratio in outcome.ratios)
    return f"{runs}   run 3 is {outcome.ratios[2] / outcome.bound:4.2f}x the bound"


def compare(part: str, curves: Callable[[], list[Curve]], first_seed: int, bench: Bench) -> None:
    pool = curves()
    for cores in CORE_COUNTS:
        bench.heading(f"{part}, {cores} cores", f"simulated runs 1 to {RUNS}, over the best fixed")
        families = []
        for family in FAMILIES:
            seeds = range(first_seed, first_seed + bench.repeats)
            families.append(mean([trial(bench, family, cores, pool, seed) for seed in seeds]))
            bench.row(family, cells(families[-1]))
        bench.row("geometric mean", cells(mean(families)))
        for label, figure, target in (
            ("run 1, mean", mean(families).ratios[0], 1.15),
            ("run 1, worst family", max(family.ratios[0] for family in families), 1.75),
            ("run 3, mean", mean(families).ratios[2], 0.95),
            ("runs 3 to 5, worst family", max(max(family.ratios[2:]) for family in families), 1.1),
        ):
            bench.row(label, f"{figure:5.3f}x", f"{target:.2f}x", figure <= target)


def tuning_curves() -> list[Curve]:
    return [*map(measured, ("bs", "ep", "sp", "km")), law(0.02), peaking(0.04, 20)]


def held_back_curves() -> list[Curve]:
    made_up = [law(0.04, most_threads=8), law(0.1), peaking(0.01, 40)]
    return [*map(measured, ("bt", "lv", "pf")), *made_up]


PARTS: dict[str, Callable[[Bench], None]] = {
    "tuning": partial(compare, "tuning", tuning_curves, 0),
    # No constant of the planner may be chosen by these curves and seeds.
    "held-back": partial(compare, "held-back", held_back_curves, 600),
}

if __name__ == "__main__":
    sys.exit(main(__doc__, PARTS, repeats=12))
