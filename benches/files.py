"""`validate` of each format, and of xlsx beside openpyxl."""

import subprocess
import sys

from formats import WRITERS
from measure import RIGHTSIZER, SCRATCH, compare, measure

READ: str = "import openpyxl; sum(1 for _ in openpyxl.load_workbook('big.xlsx', read_only=True).active.values)"

for rows in (1_000, 100_000):
    for name in WRITERS:
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "benches/formats.py", name, str(rows), SCRATCH / f"big.{name}"], check=True)
        ours = measure(f"{RIGHTSIZER} validate big.{name}", times=3)
        size = (SCRATCH / f"big.{name}").stat().st_size / 2**20
        print(f"validate {rows} rows of {name} ({size:.1f} MB): {ours}", flush=True)
        if name == "xlsx":
            compare(f"validate {rows} xlsx rows", ours, measure(f'{sys.executable} -c "{READ}"', times=3))
