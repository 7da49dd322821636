"""Writes the same recommendations in each format that `validate` reads: formats.py FORMAT ROWS PATH."""

import json
import struct
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

type Row = list[str]
HEADER: Row = Path("fixtures/recommendations.csv").read_text().splitlines()[0].split(",")
KRR: Row = ["Number", "Namespace", "Name", "Pods", "Old Pods", "Type", "Container"]
KRR += [f"{resource} {what}" for resource in ("CPU", "Memory") for what in ("Diff", "Requests", "Limits")]


def table(count: int) -> Iterator[Row]:
    for row in range(count):
        identity = ["production", f"team-{row % 300}", "Deployment", f"service-{row}", "app", str(1 + row % 5)]
        cpu = [f"{100 + row * step % 900}m" for step in (1, 3, 7, 11)]
        yield identity + cpu + [f"{64 + row * step % 4000}Mi" for step in (1, 3, 7, 11)]


def changes(row: Row, arrow: str) -> Row:
    return [f"{row[old]} {arrow} {row[old + 2]}" for old in (6, 7, 10, 11)]


def lines(path: Path, header: Row, rows: Iterable[Row], separator: str = ",", edge: str = "") -> None:
    path.write_text("".join(f"{edge}{separator.join(row)}{edge}\n" for row in [header, *rows]))


def xlsx(path: Path, rows: Iterator[Row]) -> None:
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(HEADER)
    for row in rows:
        sheet.append([*row[:5], int(row[5]), *row[6:]])
    workbook.save(path)


def zipped(path: Path, parts: dict[str, str | bytes]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def ods(path: Path, rows: Iterator[Row]) -> None:
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    body = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in [HEADER, *rows])
    content = f'<office:document-content><table:table table:name="Sizes">{body}</table:table></office:document-content>'
    zipped(path, {"META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def xlsb(path: Path, rows: Iterator[Row]) -> None:
    def record(kind: int, body: bytes = b"") -> bytes:
        return bytes([kind] if kind < 0x80 else [kind & 0x7F | 0x80, kind >> 7]) + bytes([len(body)]) + body

    def wide(text: str) -> bytes:
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    book = [record(0x83), record(0x8F), record(0x9C, bytes(8) + wide("rId1") + wide("Sizes"))]
    book += [record(0x90), record(0x9D), record(0x84)]
    sheet = [record(0x81), record(0x94, bytes(16)), record(0x91)]
    for index, row in enumerate([HEADER, *rows]):
        sheet.append(record(0, struct.pack("<IIH7x", index, 0, 300)))
        sheet += [record(6, struct.pack("<II", column, 0) + wide(text)) for column, text in enumerate(row)]
    related = '<Relationships><Relationship Id="rId1" Type="worksheet" Target="worksheets/sheet1.bin"/></Relationships>'
    parts = {"xl/workbook.bin": b"".join(book), "xl/_rels/workbook.bin.rels": related}
    zipped(path, {**parts, "xl/worksheets/sheet1.bin": b"".join([*sheet, record(0x92), record(0x82)])})


def markdown(path: Path, rows: Iterator[Row]) -> None:
    header = ["Namespace", "Deployment", "CPU request", "CPU limit", "Memory request", "Memory limit"]
    body = ([row[1], f"`{row[3]}`", *changes(row, "→")] for row in rows)
    lines(path, header, [["---"] * len(header), *body], " | ", "|")


def krr_rows(rows: Iterator[Row]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        cells = changes(row, "->")
        yield [f"{number}.", row[1], row[3], row[5], "0", row[2], row[4], "", *cells[:2], "", *cells[2:]]


def openshift(path: Path, rows: Iterator[Row]) -> None:
    names = [f"{when}_{resource}_{what}" for resource in ("cpu", "memory") for when in ("current", "config") for what in ("request", "limit")]
    header = ["cluster_alias", "project", "workload_type", "workload", "container"]
    header += [f"{name}_{part}" for name in names for part in ("amount", "format")]
    amounts = lambda cell: [cell[:-2], "MiB"] if cell.endswith("Mi") else [cell[:-1], "millicores"]
    lines(path, header, (row[:5] + [part for cell in row[6:] for part in amounts(cell)] for row in rows))


def scan(row: Row) -> dict:
    def sizes(first: int, wrap: Callable[[float], object]) -> dict:
        values = lambda at: {"cpu": wrap(int(row[at][:-1]) / 1000), "memory": wrap(int(row[at + 4][:-2]) * 2.0**20)}
        return {"requests": values(first), "limits": values(first + 1)}

    names = {"cluster": row[0], "namespace": row[1], "kind": row[2], "name": row[3], "container": row[4]}
    return {"object": {**names, "allocations": sizes(6, float)}, "recommended": sizes(8, lambda value: {"value": value})}


def kubecost(row: Row) -> dict:
    names = dict(zip(["clusterID", "namespace", "controllerKind", "controllerName", "containerName"], row))
    return {**names, "recommendedRequest": {"cpu": row[8], "memory": row[12]}, "latestKnownRequest": {"cpu": row[6], "memory": row[10]}}


def vpa(row: Row) -> dict:
    advice = {"containerRecommendations": [{"containerName": row[4], "target": {"cpu": row[8], "memory": row[12]}}]}
    about = {"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"namespace": row[1]}}
    return {**about, "spec": {"targetRef": {"kind": row[2], "name": row[3]}}, "status": {"recommendation": advice}}


def yaml(mapping: dict) -> Iterator[str]:
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from [f"{key}:", *(f"  {line}" for line in yaml(value))]
        elif isinstance(value, list):
            yield f"{key}:"
            for item in value:
                yield from (f"{' ' if place else '-'} {line}" for place, line in enumerate(yaml(item)))
        else:
            yield f"{key}: {value}"


WRITERS: dict[str, Callable[[Path, Iterator[Row]], object]] = {
    "xlsx": xlsx,
    "xlsb": xlsb,
    "ods": ods,
    "csv": lambda path, rows: lines(path, HEADER, rows),
    "markdown": markdown,
    "openshift": openshift,
    "krr-csv": lambda path, rows: lines(path, KRR, krr_rows(rows)),
    "krr-table": lambda path, rows: lines(path, KRR, krr_rows(rows), " │ ", "│"),
    "krr-json": lambda path, rows: path.write_text(json.dumps({"scans": [*map(scan, rows)]})),
    "krr-yaml": lambda path, rows: path.write_text("\n".join(yaml({"scans": [*map(scan, rows)], "score": 70}))),
    "kubecost-json": lambda path, rows: path.write_text(json.dumps([*map(kubecost, rows)])),
    "vpa-yaml": lambda path, rows: path.write_text("\n".join(yaml({"apiVersion": "v1", "items": [*map(vpa, rows)]}))),
}

if __name__ == "__main__":
    WRITERS[sys.argv[1]](Path(sys.argv[3]), table(int(sys.argv[2])))
