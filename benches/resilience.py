#!/usr/bin/env python3
"""Compares the rules of `--rebalance`, beside the figures of Benoit, Pottier and Robert.

All parts but `live` are simulated, in the setting of Inria report RR-8795. Each seed draws its own
tasks and failures, and all rules meet the same. `live` needs Debian's gromacs, and an otherwise
idle machine. Exits with 1 if a target is missed.
"""

import math
import random
import resource
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import Bench, Command, main

HEURISTICS = ("endlocal+stf", "endlocal+ig", "endgreedy+stf", "endgreedy+ig")
RULES = (*HEURISTICS, "auto")
FAULT_FREE = "no failures"
COLUMNS = (*RULES, FAULT_FREE)

Task = Callable[[random.Random], str]
Makespans = Mapping[str, Sequence[float]]


def published_task(smallest: float = 1.5e6, cost: float = 1) -> Task:
    def task(generator: random.Random) -> str:
        data = generator.uniform(smallest, 2.5e6)
        # With L = m log2 m, the report's 0.08 * 2L + 0.92 * 2L / j + L / j is 0.16 L + 2.84 L / j.
        model = f"seconds = {3 * data * math.log2(data)}, serial = {0.16 / 3}"
        return f"model = {{ {model} }}\ncheckpoint = {{ data = {data * cost}, buddies = true }}"

    return task


def fixed_cost_task(most_serial: float, cost: float) -> Task:
    """Takes 10 to 100 hours on one core, and writes its checkpoints to a disk."""

    def task(generator: random.Random) -> str:
        seconds, serial = generator.uniform(36e3, 360e3), generator.uniform(0, most_serial)
        model = f"seconds = {seconds}, serial = {serial}"
        return f"model = {{ {model} }}\ncheckpoint = {{ cost = {cost} }}"

    return task


PUBLISHED = published_task()


@dataclass(frozen=True)
class Setting:
    tasks: int
    processors: int
    mtbf: str = "100y"
    task: Task = PUBLISHED
    failures: str = "exponential"

    def words(self, bench: Bench, seed: int) -> list[str]:
        generator = random.Random(seed)
        jobs = (f"[[job]]\n{self.task(generator)}" for _ in range(self.tasks))
        file = bench.write_lines("jobs.toml", jobs)
        return ["simulate", file, "--processors", str(self.processors), "--seed", str(seed)]

    def failure_flags(self) -> list[str]:
        return ["--mtbf", self.mtbf, "--failures", self.failures]


def simulate(bench: Bench, setting: Setting, seeds: int) -> Makespans:
    """One seed at a time, since a report has only means, and the comparison is seed by seed."""
    rules = ("static", *RULES)
    makespans: dict[str, list[float]] = {name: [] for name in (*rules, FAULT_FREE)}
    for seed in range(seeds):
        words = setting.words(bench, seed)
        report = bench.result(*words, *setting.failure_flags(), "--rebalance", ",".join(rules))
        for rule, policy in zip(rules, report["policies"], strict=True):
            makespans[rule].append(policy["makespan"])
        makespans[FAULT_FREE].append(bench.result(*words, "--rebalance", "endlocal")["makespan"])
    return makespans


def margin(samples: Sequence[float]) -> float:
    """Half the 95% confidence interval of the mean."""
    freedom = len(samples) - 1
    if freedom == 0:
        return math.inf
    # Student's quantile, by the first terms of its series around the normal one.
    normal = statistics.NormalDist().inv_cdf(0.975)
    first, second = (normal**3 + normal) / 4, (5 * normal**5 + 16 * normal**3 + 3 * normal) / 96
    quantile = normal + first / freedom + second / freedom**2
    return quantile * statistics.stdev(samples) / math.sqrt(len(samples))


def cells(gains: Iterable[float]) -> str:
    return " ".join(f"{gain:{len(name)}.1%}" for name, gain in zip(COLUMNS, gains, strict=True))


def sweep(bench: Bench, settings: Mapping[str, Setting], seeds: int) -> list[list[float]]:
    """Prints and returns each setting's gains over `static`."""
    bench.row("gain over static", f"{' '.join(COLUMNS)}  auto's time over the best rule's")
    rows = []
    for label, setting in settings.items():
        makespans = simulate(bench, setting, seeds)
        means = {name: statistics.mean(samples) for name, samples in makespans.items()}
        rows.append([1 - means[name] / means["static"] for name in COLUMNS])
        best = min(HEURISTICS, key=means.__getitem__)
        pairs = zip(makespans["auto"], makespans[best], strict=True)
        excesses = [(ours - theirs) / means[best] for ours, theirs in pairs]
        excess, doubt = statistics.mean(excesses), margin(excesses)
        figures = f"{cells(rows[-1])}  {excess:+6.1%} ± {doubt:4.1%}"
        bench.row(label, figures, "0%", excess <= doubt)
    return rows


def processors(bench: Bench) -> None:
    bench.heading("processors", "100 tasks, and an MTBF of 100 years")
    counts = (200, 500, 1000, 2000, 3000, 4000, 5000)
    settings = {f"{count} processors": Setting(100, count) for count in counts}
    rows = sweep(bench, settings, bench.repeats)
    bench.row("mean", cells(map(statistics.mean, zip(*rows, strict=True))))
    bench.row("the report", "IteratedGreedy 25%, endlocal+stf 15%")


def tasks(bench: Bench) -> None:
    bench.heading("tasks", "5,000 processors, an MTBF of 100 years, and a quarter of the seeds")
    settings = {f"{count} tasks": Setting(count, 5000) for count in (300, 1000)}
    sweep(bench, settings, math.ceil(bench.repeats / 4))
    bench.row("the report", "over 40% with 1,000 tasks")


def mtbf(bench: Bench) -> None:
    bench.heading("mtbf", "100 tasks on 1,000 processors")
    settings = {f"{years} years": Setting(100, 1000, f"{years}y") for years in (5, 10, 25, 50, 125)}
    sweep(bench, settings, bench.repeats)
    bench.row("the report", "ShortestTasksFirst wins at about 10 years or less")


def sizes(bench: Bench) -> None:
    bench.heading("sizes", "100 tasks of 1,500 to 2,500,000 units, and an MTBF of 100 years")
    task = published_task(smallest=1500)
    counts = (200, 1000, 5000)
    settings = {f"{count} processors": Setting(100, count, task=task) for count in counts}
    sweep(bench, settings, bench.repeats)


def others(bench: Bench) -> None:
    bench.heading("others", "workloads that are not the report's")
    settings = {
        "checkpoints at a tenth of the cost": Setting(100, 1000, task=published_task(cost=0.1)),
        "Weibull failures": Setting(100, 1000, "25y", failures="weibull:0.7"),
        "4 jobs on 32, checkpoints of 1 min": Setting(4, 32, "10d", fixed_cost_task(0.1, 60)),
        "20 on 128, 10 min, Weibull": Setting(
            20, 128, "30d", fixed_cost_task(0.02, 600), "weibull:0.7"
        ),
        "50 on 200, 1 min, up to 30% serial": Setting(50, 200, "60d", fixed_cost_task(0.3, 60)),
    }
    sweep(bench, settings, bench.repeats)


def speed(bench: Bench) -> None:
    bench.heading("speed", "user CPU time of the whole process, 1,000 tasks on 5,000 processors")
    setting = Setting(1000, 5000)

    def seconds(rule: str, seed: int) -> float:
        words = [*setting.words(bench, seed), *setting.failure_flags(), "--rebalance", rule]
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        bench.result(*words)
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    for rule in ("static", *RULES):
        median = statistics.median(seconds(rule, seed) for seed in range(min(bench.repeats, 3)))
        bench.row(rule, f"{median:5.2f} s", "1 s", median < 1)


def live(bench: Bench) -> None:
    bench.heading("live", "a long GROMACS run beside a short one, on two cores, never seen before")
    example = Path(__file__).resolve().parent.parent / "examples/gromacs.toml"
    times: dict[str, list[float]] = {"none": [], "auto": []}
    for _ in range(min(bench.repeats, 3)):
        for rule, samples in times.items():
            with bench.fresh_corun(str(example)) as corun:
                words = [*corun.words, "--max-cores", "2", "--rebalance", rule]
                samples.append(bench.seconds(Command(words, corun.variables)))
    bench.compare_times(times, statistics.median(times["none"]), {"auto": 0.8})


PARTS: dict[str, Callable[[Bench], None]] = {
    "processors": processors,
    "tasks": tasks,
    "mtbf": mtbf,
    "sizes": sizes,
    "others": others,
    "speed": speed,
    "live": live,
}

if __name__ == "__main__":
    sys.exit(main(__doc__, PARTS, repeats=20))
