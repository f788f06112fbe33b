"""What every benchmark needs: a scratch folder, timed commands and rows of results."""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# Open MPI otherwise refuses to run as root, or with more ranks than physical cores.
MPI_PERMISSIONS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_use_hwthreads_as_cpus": "1",
}

# The status with which `timeout` says that it stopped its command.
TIMED_OUT = 124


class BenchError(Exception):
    """A measurement could not be taken."""


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)


class Bench:
    def __init__(self, corun: Path, folder: Path, repeats: int) -> None:
        self.corun = corun
        self.folder = folder
        self.repeats = repeats
        self.missed: list[str] = []
        self.part = ""
        doctor = json.loads(subprocess.check_output([corun, "doctor", "--json"]))
        self.cores: int = doctor["cores"]
        self.machine: str = doctor["machine"]

    def write_lines(self, name: str, lines: Iterable[str]) -> str:
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        return name

    @contextmanager
    def fresh_corun(self, *jobs: str) -> Iterator[Command]:
        """`corun run` with no flags, and a home that starts empty."""
        with tempfile.TemporaryDirectory(dir=self.folder) as home:
            yield Command([str(self.corun), "run", *jobs], {"CORUN_HOME": home})

    def parallel(self, jobs: str, at_once: int, variables: Mapping[str, str]) -> Command:
        return Command(["parallel", "--plain", f"-j{at_once}", "::::", jobs], variables)

    @contextmanager
    def running(
        self, command: Command, statuses: Sequence[int] = (0,)
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Starts `command`, waits for it when the block ends, and insists on one of `statuses`."""
        # corun leaves a thread count alone if the user has set it.
        inherited = {key: value for key, value in os.environ.items() if key not in THREAD_VARIABLES}
        with tempfile.TemporaryFile() as output:
            with subprocess.Popen(
                command.words,
                cwd=self.folder,
                env={**inherited, **MPI_PERMISSIONS, **command.variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            ) as process:
                yield process
            if process.returncode not in statuses:
                output.seek(0)
                ending = output.read()[-2000:].decode(errors="replace")
                words = " ".join(command.words)
                raise BenchError(f"`{words}` exited with {process.returncode}:\n{ending}")

    def seconds(self, command: Command) -> float:
        start = time.perf_counter()
        with self.running(command):
            pass
        return time.perf_counter() - start

    def seconds_within(self, limit: float, command: Command) -> float:
        """Infinite if the command had to be stopped after `limit` seconds."""
        words = ["timeout", "--foreground", f"{limit:.3f}", *command.words]
        start = time.perf_counter()
        with self.running(Command(words, command.variables), (0, TIMED_OUT)) as process:
            pass
        return math.inf if process.returncode == TIMED_OUT else time.perf_counter() - start

    def result(self, *words: str) -> dict[str, Any]:
        """What corun prints with --json. Its home is the benchmark's own."""
        variables = {**os.environ, "CORUN_HOME": str(self.folder / "home")}
        command = [str(self.corun), *words, "--json"]
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True)
        if done.returncode != 0:
            raise BenchError(f"`{' '.join(command)}` failed:\n{done.stderr.decode()}")
        return dict(json.loads(done.stdout))

    def heading(self, part: str, description: str) -> None:
        self.part = part
        print(f"\n{part}: {description}", flush=True)

    def row(self, label: str, figures: str, target: str = "", met: bool = True) -> None:
        verdict = f"  target {target}: {'met' if met else 'MISSED'}" if target else ""
        print(f"  {label:<38}{figures}{verdict}", flush=True)
        if not met:
            self.missed.append(f"{self.part}, {label}")

    def ratio_row(self, label: str, figures: str, ratio: float, target: float | None) -> None:
        figures = f"{figures} {ratio:5.2f}x"
        if target is None:
            self.row(label, figures)
        else:
            self.row(label, figures, f"{target:.2f}x", ratio <= target)

    def compare_times(
        self, times: Mapping[str, list[float]], baseline: float, targets: Mapping[str, float]
    ) -> None:
        """Prints each median, its range, and its ratio to `baseline`."""
        for label, samples in times.items():
            median = statistics.median(samples)
            if math.isinf(median):
                self.row(label, "stopped, as it took too long")
            else:
                figures = f"{median:6.2f} s ({min(samples):5.2f} to {max(samples):5.2f})"
                self.ratio_row(label, figures, median / baseline, targets.get(label))


def public_data() -> Path:
    beside_package = Path(__file__).resolve().parent.parent.parent / "shared/data"
    return Path(os.environ.get("CORUN_DATA", beside_package))


def build() -> Path:
    """Builds the release binary, and asks cargo where it went."""
    built = subprocess.run(
        ["cargo", "build", "--release", "--message-format=json-render-diagnostics"],
        cwd=Path(__file__).resolve().parent.parent,
        stdout=subprocess.PIPE,
        check=True,
    )
    messages = map(json.loads, built.stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def main(
    description: str | None,
    parts: Mapping[str, Callable[[Bench], None]],
    repeats: int,
    own_options: Sequence[argparse.ArgumentParser] = (),
) -> int:
    """The command line of every benchmark. Returns 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=description, parents=own_options)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--repeats", type=int, default=repeats, help="runs or seeds behind a figure"
    )
    parser.add_argument("--corun", type=Path, help="measure this binary, and build nothing")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if arguments.corun and not shutil.which(arguments.corun.resolve()):
        parser.error(f"{arguments.corun} is not an executable file")
    try:
        corun = (arguments.corun or build()).resolve()
        with tempfile.TemporaryDirectory(prefix="corun-bench-") as folder:
            bench = Bench(corun, Path(folder), arguments.repeats)
            print(f"{bench.machine}, {bench.cores} cores, {bench.repeats} runs or seeds each")
            for part in arguments.only:
                parts[part](bench)
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        print(f"benchmark: {error}", file=sys.stderr)
        return 2
    print(f"\nMissed: {'; '.join(bench.missed)}" if bench.missed else "\nEvery target was met.")
    return 1 if bench.missed else 0
