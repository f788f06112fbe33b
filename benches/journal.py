"""A run's journal as lines to read, for finding out why a batch took as long as it did."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path


def cpu_list(cpus: Iterable[int]) -> str:
    """In the kernel's form, such as 0-3,8."""
    ranges = []
    for _, consecutive in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0]):
        first, *rest = (cpu for _, cpu in consecutive)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(ranges)


def actions(journal: Path) -> Iterator[str]:
    """For each action: its time, kind, job and CPUs, and then its other fields as they are."""
    lines = (line.strip("\0") for line in journal.read_text().splitlines())
    _header, *records = (json.loads(line) for line in lines if line)
    names = [record["name"] for record in records if "name" in record]
    for record in records:
        for kind, fields in record.get("action", {}).items():
            job = names[fields.pop("attempt")["job"]] if "attempt" in fields else ""
            fields = fields.pop("allocation", {}) | fields
            cpus = cpu_list(fields.pop("cpus", None) or [])
            yield f"{record['at']:6.2f} {kind:<9}{job:<12}{cpus:<24} {json.dumps(fields)}"
