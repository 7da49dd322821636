"""Planning many clusters and resizing in place, with latency added for both sides."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import kube
import rollouts
import scale
from latency import far_away
from measure import HEADER, RIGHTSIZER, SCRATCH, compare, measure, sheet, summary

ROUND_TRIP: float = 0.05
ADDED: str = f"{ROUND_TRIP * 1000:.0f} ms"


def plan(clusters: int = 70, workloads: int = 100, sample: int = 7) -> None:
    """Every endpoint shows the same workloads. Each is planned in full, and only then are its rows found to be repeats."""
    contexts = [f"cluster-{index}" for index in range(clusters)]
    rows = [f"{name},{scale.space_of(index)},Deployment,w{index},app,5m,20Mi" for name in contexts for index in range(workloads)]

    def get(names: list[str], at_once: int, kinds: str = "deploy,sts,rs,pods,pdb,hpa") -> str:
        return f"printf '%s\\n' {' '.join(names)} | xargs -P{at_once} -I@ kubectl --context @ get {kinds} -A -o json >/dev/null"

    with kube.simulated_nodes(scale.NODES), far_away(contexts, ROUND_TRIP):
        scale.grow(0, workloads)
        file = sheet(rows, f"Cluster,{HEADER}")
        ours = measure(f"{RIGHTSIZER} apply {file} --clusters 'cluster-*' --dry-run -o json --report plan.xlsx", times=3)
        requests = summary({"WOULD APPLY": workloads, "SKIPPED": len(rows) - workloads})["apiRequests"]
        work = f"dry run of {clusters} clusters of {workloads} workloads at {ADDED}"
        # This fills kubectl's discovery cache, as a daily user's would be.
        measure(get(contexts, 8, "sts"))
        loop = measure(get(contexts[:sample], 1)).scaled(clusters / sample)
        compare(f"{work}, beside a loop", ours, loop, f"(kubectl timed on {sample} clusters and scaled)")
        compare(f"{work}, beside xargs -P8", ours, measure(get(contexts, 8)), f"({requests / clusters:.0f} API requests a cluster)")


@dataclass
class Request:
    line: str
    sent: float
    answered: float


def requests_of(arguments: str) -> list[Request]:
    """From the debug log, which has a line as each answer begins."""
    requests: list[Request] = []
    command = [RIGHTSIZER, *arguments.split(), "--yes", "--log-level", "debug"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, cwd=SCRATCH) as child:
        for line in child.stderr or []:
            if found := re.search(r"([A-Z]+ /\S* \d+) (\d+) ms", line):
                now = time.perf_counter()
                requests.append(Request(found[1], now - int(found[2]) / 1000, now))
    assert child.returncode == 0 and requests, child.returncode
    return requests


def round_trips(space: str, name: str, soak: int) -> None:
    """A request begins a new round trip if it was sent after an answer to the last one. It is a count, so the delay is
    made long enough for the machine's own pauses not to matter."""
    delay = 0.2
    file = sheet([f"{space},Deployment,{name},app,9m,keep"])
    with far_away(["far"], delay):
        requests = requests_of(f"apply {file} --mode in-place --post-rollout-check-sec {soak}")
    trips: list[list[Request]] = []
    for request in sorted(requests, key=lambda request: request.sent):
        if not trips or request.sent > min(other.answered for other in trips[-1]) - delay / 10:
            trips.append([])
        trips[-1].append(request)
    print(f"one in-place resize of 3 pods with a soak of {soak} s: {len(trips)} round trips in turn, after the handshakes ({len(requests)} API requests)")
    for number, trip in enumerate(trips, 1):
        for place, request in enumerate(trip):
            print(f"  {'' if place else number:>2} {request.line}", flush=True)


def kubelet_floor(space: str, workloads: int, workers: int = 4) -> None:
    """A worker waits for the kubelet to confirm each workload's first pod, and the run for the last one's other pods."""
    waits: list[float] = []
    for pod in rollouts.pods(space)[:9]:
        path, containers = f"/api/v1/namespaces/{space}/pods/{pod['metadata']['name']}", pod["spec"]["containers"]
        containers[0]["resources"]["requests"]["cpu"] = "8m"
        started = time.perf_counter()
        kube.call("PATCH", f"{path}/resize", {"spec": {"containers": containers}})
        kube.until(lambda: kube.call("GET", path)["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"] == "8m", 0.01)
        waits.append(time.perf_counter() - started)
    wait, turns = statistics.median(waits), workloads // workers + 1
    # It reports on a beat of its own, so only the first wait can be shorter.
    floor = f"{turns} in turn take {(turns - 1) * wait:.1f} to {turns * wait:.1f} s"
    print(f"the kubelet confirms a resize in {wait:.2f} s (median of 9), so {floor}", flush=True)


def in_place(workloads: int = 12) -> None:
    """kubectl is timed on one batch of four, since under `xargs -P4` the equal batches follow each other."""
    names = rollouts.fleet("even", [(3, rollouts.SERVE.format(5))] * workloads)
    round_trips("even", names[0], soak=0)
    round_trips("even", names[1], soak=2)

    def side_by_side(where: str, cpu: int) -> None:
        ours, remark = rollouts.by_tool("even", names, f"{cpu}m", "--mode auto")
        script = rollouts.by_script("even", names[:4], f"{cpu + 1}m").scaled(workloads / 4)
        compare(f"{workloads} workloads of 3 pods in place {where}", ours, script, f"{remark} (kubectl timed on 4 and scaled)")

    side_by_side("with no added latency", 11)
    with far_away(["far"], ROUND_TRIP):
        measure("kubectl get sts")
        side_by_side(f"at {ADDED}", 13)
    kubelet_floor("even", workloads)


if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {"plan": plan, "in-place": in_place}
    parts[sys.argv[1]]()
