"""`apply` on the real node beside `kubectl set resources` and `rollout status` under `xargs -P4`."""

import json
import statistics
import sys
import threading
import time
from collections.abc import Callable

import kube
from measure import RIGHTSIZER, Cost, compare, measure, sheet, summary

SERVE: str = "trap exit TERM; sleep {}; httpd -f -p 8080 & wait"


def pods(space: str) -> list[kube.Json]:
    return kube.call("GET", f"/api/v1/namespaces/{space}/pods")["items"]


def settle(space: str) -> None:
    kube.until(lambda: kube.is_available(space) and not any("deletionTimestamp" in pod["metadata"] for pod in pods(space)))


def fleet(space: str, shapes: list[tuple[int, str]]) -> list[str]:
    """Each shape is a number of replicas and a script."""
    kube.namespace(space)
    for index, (replicas, script) in enumerate(shapes):
        probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
        app = kube.container("app", command=["sh", "-c", script], readinessProbe=probe)
        kube.deploy(space, f"w{index}", replicas, {"containers": [app]})
    settle(space)
    return [f"w{index}" for index in range(len(shapes))]


def remove(space: str) -> None:
    kube.call("DELETE", f"/apis/apps/v1/namespaces/{space}/deployments")
    kube.until(lambda: not pods(space))


def by_script(space: str, names: list[str], cpu: str, soak: int = 0) -> Cost:
    one = f"kubectl -n {space} set resources deploy/@ --requests=cpu={cpu} && kubectl -n {space} rollout status deploy/@"
    cost = measure(f"printf '%s\\n' {' '.join(names)} | xargs -P4 -I@ sh -c '{one} && sleep {soak}'")
    settle(space)
    return cost


def by_tool(space: str, names: list[str], cpu: str, flags: str = "", soak: int = 0) -> tuple[Cost, str]:
    before = {pod["metadata"]["uid"] for pod in pods(space)}
    file = sheet([f"{space},Deployment,{name},app,{cpu},keep" for name in names])
    cost = measure(f"{RIGHTSIZER} apply {file} -o json --workers 4 --post-rollout-check-sec {soak} {flags}")
    requests = summary({"APPLIED": len(names)})["apiRequests"]
    settle(space)
    replaced = len(before - {pod["metadata"]["uid"] for pod in pods(space)})
    return cost, f"({replaced} pods replaced, {requests / len(names):.0f} API requests a workload)"


def note_first(path: str, holds: Callable[[str], bool], times: list[float], watching: threading.Barrier) -> None:
    version = kube.call("GET", path)["metadata"]["resourceVersion"]
    events = kube.send("GET", f"{path}?watch=true&resourceVersion={version}")
    watching.wait()
    next(line for line in events if holds(line.decode()))
    times.append(time.perf_counter())


def reaction() -> None:
    """Both moments are read from watches of the benchmark's own."""
    # The pauses give the runtime time to record the kill as an OOM kill.
    fill = "sleep 0.5; dd if=/dev/zero of=/dev/null bs=40M count=1 || { sleep 0.5; exit 137; }; "
    names = fleet("oom", [(1, fill + SERVE.format(0))])
    delays: list[float] = []
    for limit in range(20, 30):
        killed: list[float] = []
        restored: list[float] = []
        watching = threading.Barrier(3)
        watches = [
            ("/api/v1/namespaces/oom/pods", lambda line: "OOMKilled" in line, killed),
            ("/apis/apps/v1/namespaces/oom/deployments", lambda line: "rolling-back" in line, restored),
        ]
        threads = [threading.Thread(target=note_first, args=(*watch, watching)) for watch in watches]
        for thread in threads:
            thread.start()
        watching.wait()
        header = "Namespace,Kind,Name,Container,CPU Request New,Mem Request New,CPU Limit New,Mem Limit New"
        row = f"oom,deploy,{names[0]},app,keep,keep,keep,{limit}Mi"
        measure(f"printf '{header}\\n{row}\\n' | {RIGHTSIZER} apply - --use-limits", code=1)
        for thread in threads:
            thread.join()
        delays.append((restored[0] - killed[0]) * 1000)
        settle("oom")
    print(f"OOM kill to restored template: median {statistics.median(delays):.0f} ms, worst {max(delays):.0f} ms of 10", flush=True)


def hold(space: str, names: list[str]) -> None:
    """From a watch showing each Deployment paused to its showing it unpaused, one workload at a time."""
    path = f"/apis/apps/v1/namespaces/{space}/deployments"
    lengths: list[float] = []

    def follow(watching: threading.Barrier) -> None:
        version = kube.call("GET", path)["metadata"]["resourceVersion"]
        events = kube.send("GET", f"{path}?watch=true&resourceVersion={version}")
        watching.wait()
        paused: dict[str, float] = {}
        while len(lengths) < len(names):
            deployment = json.loads(next(events))["object"]
            name = deployment["metadata"]["name"]
            if deployment["spec"].get("paused"):
                paused.setdefault(name, time.perf_counter())
            elif name in paused:
                lengths.append((time.perf_counter() - paused.pop(name)) * 1000)

    for cpu, workers in [("14m", 1), ("15m", 4)]:
        lengths.clear()
        watching = threading.Barrier(2)
        thread = threading.Thread(target=follow, args=(watching,))
        thread.start()
        watching.wait()
        by_tool(space, names, cpu, f"--mode auto --workers {workers}")
        thread.join()
        spread = f"median {statistics.median(lengths):.0f} ms, worst {max(lengths):.0f} ms of {len(lengths)}"
        print(f"A Deployment's pause, with --workers {workers}: {spread}", flush=True)


def in_turns(space: str, names: list[str]) -> Cost:
    """Prints the medians of three runs a side, and returns the script's. Pods start faster in some runs than in
    others, by more than the two sides differ, so neither side always goes first."""
    ours: list[Cost] = []
    script: list[Cost] = []
    remark = ""
    for turn, side in enumerate([script, ours, ours, script, script, ours]):
        cpu = f"{20 + turn}m"
        if side is script:
            script.append(by_script(space, names, cpu))
        else:
            cost, remark = by_tool(space, names, cpu)
            ours.append(cost)
    for side in (ours, script):
        side.sort(key=lambda cost: cost.seconds)
    ranges = " beside ".join(f"{side[0].seconds:.1f} to {side[-1].seconds:.1f} s" for side in (ours, script))
    compare("12 workloads of 3 pods as rollouts", ours[1], script[1], f"{remark}, {ranges}")
    return script[1]


def rollouts() -> None:
    names = fleet("even", [(3, SERVE.format(5))] * 12)
    script = in_turns("even", names)
    ours, remark = by_tool("even", names, "13m", "--mode auto")
    compare("12 workloads of 3 pods with --mode auto", ours, script, remark)
    hold("even", names)
    remove("even")
    names = fleet("uneven", [(1, SERVE.format(5))] * 11 + [(3, SERVE.format(5))])
    script = by_script("uneven", names, "11m")
    ours, remark = by_tool("uneven", names, "12m")
    compare("11 short rollouts and a long one", ours, script, remark)
    remove("uneven")
    reaction()


def soak() -> None:
    names = fleet("soak", [(1, SERVE.format(5))] * 40)
    ours, remark = by_tool("soak", names, "11m", soak=30)
    compare("40 rollouts with a 30 s soak", ours, by_script("soak", names, "12m", soak=30), remark)


if __name__ == "__main__":
    {"rollouts": rollouts, "soak": soak}[sys.argv[1]]()
