"""Times a command and prints a comparison."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RIGHTSIZER: str = os.environ["RIGHTSIZER"]
_scratch: tempfile.TemporaryDirectory[str] = tempfile.TemporaryDirectory()
SCRATCH: Path = Path(_scratch.name)
OUTPUT: Path = SCRATCH / "stdout"
HEADER: str = "Namespace,Kind,Workload Name,Container,CPU Request Recommendation,Mem Request Recommendation"


@dataclass
class Cost:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3f} s, {self.megabytes:.0f} MB"

    def scaled(self, factor: float) -> "Cost":
        """What the whole would cost, if this was a sample of it."""
        return Cost(self.seconds * factor, self.megabytes)


def measure(command: str, times: int = 1, code: int = 0) -> Cost:
    """The median time and the highest peak memory. The last run's output is left in OUTPUT."""
    costs: list[Cost] = []
    for _ in range(times):
        with OUTPUT.open("wb") as output, tempfile.TemporaryFile() as log:
            started = time.perf_counter()
            child = subprocess.Popen(["sh", "-c", command], stdout=output, stderr=log, cwd=SCRATCH, env={**os.environ, "CI": "true"})
            _, status, usage = os.wait4(child.pid, 0)
            costs.append(Cost(time.perf_counter() - started, usage.ru_maxrss / 1024))
            if os.waitstatus_to_exitcode(status) != code:
                log.seek(0)
                raise SystemExit(f"{command} ended unexpectedly:\n{log.read().decode()[-3000:]}")
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def compare(work: str, ours: Cost, theirs: Cost, remark: str = "") -> None:
    print(f"{work}: {ours} beside {theirs} = {theirs.seconds / ours.seconds:.2f}x {remark}", flush=True)


def summary(statuses: dict[str, int]) -> dict[str, Any]:
    """That of the last command's JSON, whose rows must have ended with these statuses."""
    totals: dict[str, Any] = json.loads(OUTPUT.read_text())["summary"]
    assert totals["statuses"] == statuses, OUTPUT.read_text()[:3000] + str(totals["statuses"])
    return totals


def sheet(rows: list[str], header: str = HEADER) -> str:
    (SCRATCH / "sheet.csv").write_text("\n".join([header, *rows]) + "\n")
    return "sheet.csv"
