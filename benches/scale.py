"""Planning, changing and reading on a real control plane with simulated nodes."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import kube
from measure import OUTPUT, RIGHTSIZER, Cost, compare, measure, sheet

NODES: int = 100
PER_NAMESPACE: int = 50


def space_of(index: int) -> str:
    return f"team-{index // PER_NAMESPACE}"


def grow(start: int, end: int, replicas: int = 3, then: Callable[[kube.Json], None] = lambda created: None) -> None:
    def deploy(index: int) -> None:
        env = [{"name": f"SETTING_{number}", "value": f"value-{index}"} for number in range(5)]
        containers = [kube.container("app", env=env), kube.container("logs")]
        pod = {"containers": containers, "nodeName": f"simulated-{index % NODES}"}
        then(kube.deploy(space_of(index), f"w{index}", replicas, pod))

    for index in range(start, end):
        if index % PER_NAMESPACE == 0:
            kube.namespace(space_of(index))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(deploy, range(start, end)))
    for space in dict.fromkeys(map(space_of, range(start, end))):
        kube.until(lambda: kube.is_available(space), 2)


def plan(workloads: int, containers: list[str], times: int) -> tuple[Cost, str]:
    rows = [f"{space_of(index)},Deployment,w{index},{name},5m,20Mi" for index in range(workloads) for name in containers]
    cost = measure(f"{RIGHTSIZER} apply {sheet(rows)} --dry-run -o json --report plan.xlsx", times)
    with OUTPUT.open("rb") as output:
        output.seek(max(0, OUTPUT.stat().st_size - 50_000))
        summary = output.read().decode(errors="ignore")
    assert f'"WOULD APPLY": {len(rows)}' in summary, summary[-2000:]
    return cost, "({} API requests)".format(*re.findall(r'"apiRequests": (\d+)', summary))


def change(workloads: int) -> None:
    """Every other workload grows, so that room on the nodes has to be weighed in both directions."""
    file = sheet([f"{space_of(index)},Deployment,w{index},app,{8 + index % 2 * 4}m,keep" for index in range(workloads)])
    for name, arguments in [("apply --mode auto", f"apply {file} --mode auto"), ("undo", "undo --run {}")]:
        run = re.findall(r'"run": "(.*)"', OUTPUT.read_text())[:1]
        cost = measure(f"{RIGHTSIZER} {arguments.format(*run)} --post-rollout-check-sec 5 -o json")
        requests = int(re.findall(r'"apiRequests": (\d+)', OUTPUT.read_text())[0])
        print(f"{name} of {workloads} workloads: {cost} ({requests / workloads:.0f} API requests a workload)", flush=True)


def main() -> None:
    grow(0, 5)
    on_empty, remark = plan(5, ["app"], times=9)
    theirs = measure("kubectl get deploy,sts,rs,pods,pdb,hpa -A -o json", times=9)
    compare("dry run of 5 rows on a cluster of 5 workloads", on_empty, theirs, remark)
    for start, end in [(5, 500), (500, 5000)]:
        grow(start, end)
        ours, remark = plan(end, ["app", "logs"], times=3)
        theirs = measure("kubectl get deploy,sts,rs,pods,pdb,hpa -A -o json", times=3 if end < 5000 else 1)
        compare(f"dry run of {2 * end} rows", ours, theirs, f"{remark} at {ours.megabytes / theirs.megabytes:.2f} of the memory")
        for command in ["export all.xlsx --yes", "history", "verify sheet.csv --report seen.xlsx", "explain deploy/w7 -n team-0"]:
            cost = measure(f"{RIGHTSIZER} {command}", times=3, code=int(command.startswith("verify")))
            print(f"{command.split()[0]} at {end} workloads: {cost}", flush=True)
    on_full, remark = plan(5, ["app"], times=9)
    print(f"dry run of 5 rows: {on_full.seconds * 1000:.0f} ms at 5000 workloads, {on_empty.seconds * 1000:.0f} ms at 5 {remark}", flush=True)
    change(200)


if __name__ == "__main__":
    with kube.simulated_nodes(NODES):
        main()
