#!/usr/bin/env python3
"""Simulates jobs that each take half a GPU, and compares corun with filling the devices in order.

The times are those that Gavel's authors measured for every pair of 26 training jobs. corun is given
each job's time alone, the pairs that do not fit together, and a part of the other pairs. The
baseline is computed here. Needs the public data.
"""

import csv
import math
import random
import sys
from collections.abc import Callable, Sequence
from statistics import geometric_mean

from harness import Bench, main, public_data

DEVICES = 8
JOBS = 200
KNOWN_PARTS = (0.0, 0.25, 1.0)

# An app's seconds beside another, or alone if that is "".
Times = dict[tuple[str, str], float]
# An app, and its size.
Job = tuple[str, float]


def measured(machine: str) -> Times:
    with (public_data() / "measurements/pairs-gpus.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["machine"] == machine]
    return {(row["app"], row["beside"]): float(row["seconds"]) for row in rows}


def in_order(times: Times, jobs: Sequence[Job], seats: int) -> float:
    """The next job takes the first free seat, unless it does not fit beside the job there."""
    waiting, now = list(reversed(jobs)), 0.0
    devices: list[list[Job]] = [[] for _ in range(DEVICES)]

    def fits(app: str, device: list[Job]) -> bool:
        slowed = (times[app, other] + times[other, app] for other, _ in device)
        return len(device) < seats and all(map(math.isfinite, slowed))

    def pace(device: list[Job], seat: int) -> float:
        return times[device[seat][0], device[1 - seat][0] if len(device) == 2 else ""]

    while waiting or any(devices):
        while waiting and (free := [it for it in devices if fits(waiting[-1][0], it)]):
            min(free, key=len).append(waiting.pop())
        step = min(size * pace(it, seat) for it in devices for seat, (_, size) in enumerate(it))
        now += step
        for it in devices:
            left = [(app, size - step / pace(it, seat)) for seat, (app, size) in enumerate(it)]
            it[:] = [job for job in left if job[1] > 1e-9]
    return now


def table(bench: Bench, name: str, times: Times) -> str:
    rows = (f"{app},1,{beside},{seconds}" for (app, beside), seconds in times.items())
    return bench.write_lines(name, ["app,cores,beside,seconds", *rows])


def by_corun(bench: Bench, times: Times, jobs: Sequence[Job], part: float, seed: int) -> float:
    def is_known(app: str, beside: str) -> bool:
        draw = random.Random(f"{seed} {sorted([app, beside])}").random()
        return not beside or math.isinf(times[app, beside]) or draw < part

    known = {pair: seconds for pair, seconds in times.items() if is_known(*pair)}
    tables = (
        f'[[job]]\nname = "{number}"\napp = "{app}"\nwork = {size}\ncores = 1\ngpus = 0.5'
        for number, (app, size) in enumerate(jobs)
    )
    node = ["[[node]]", 'name = "node"', "cores = 64", f"gpus = {DEVICES}"]
    report = bench.result(
        *("simulate", bench.write_lines("jobs.toml", tables)),
        *("--cluster", bench.write_lines("cluster.toml", node)),
        *("--truth", table(bench, "truth.csv", times), "--data", table(bench, "known.csv", known)),
    )
    return float(report["makespan"])


def sharing(bench: Bench) -> None:
    bench.heading("sharing", "simulated speed, over two jobs on each device in list order")
    bench.row("", "one on each" + "".join(f"  {part:4.0%} known" for part in KNOWN_PARTS))
    for machine in ("k80", "p100", "v100"):
        times = measured(machine)
        apps = [app for (app, beside), time in times.items() if not beside and math.isfinite(time)]
        gains = []
        for seed in range(bench.repeats):
            draws = random.Random(seed)
            drawn = draws.choices(apps, k=JOBS)
            jobs = [(app, draws.uniform(600, 1800) / times[app, ""]) for app in drawn]
            lengths = [by_corun(bench, times, jobs, part, seed) for part in KNOWN_PARTS]
            baseline = in_order(times, jobs, seats=2)
            gains.append([baseline / it for it in (in_order(times, jobs, seats=1), *lengths)])
        means = map(geometric_mean, zip(*gains, strict=True))
        bench.row(machine, " ".join(f"{mean:10.2f}x" for mean in means))


PARTS: dict[str, Callable[[Bench], None]] = {"sharing": sharing}

if __name__ == "__main__":
    sys.exit(main(__doc__, PARTS, repeats=5))
