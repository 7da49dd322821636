"""`validate` beside openpyxl."""

import sys

import openpyxl
from measure import RIGHTSIZER, SCRATCH, compare, measure

READ: str = "import openpyxl; sum(1 for _ in openpyxl.load_workbook('big.xlsx', read_only=True).active.values)"

with open("fixtures/recommendations.csv") as fixture:
    header: list[str] = fixture.readline().strip().split(",")
for rows in (10_000, 100_000):
    workbook = openpyxl.Workbook(write_only=True)
    table = workbook.create_sheet()
    table.append(header)
    for row in range(rows):
        identity = ["production", f"team-{row % 300}", "Deployment", f"service-{row}", "app", 1 + row % 5]
        cpu = [f"{100 + row * step % 900}m" for step in (1, 3, 7, 11)]
        table.append(identity + cpu + [f"{64 + row * step % 4000}Mi" for step in (1, 3, 7, 11)])
    workbook.save(SCRATCH / "big.xlsx")
    ours = measure(f"{RIGHTSIZER} validate big.xlsx", times=3)
    compare(f"validate {rows} xlsx rows", ours, measure(f'{sys.executable} -c "{READ}"', times=3))
