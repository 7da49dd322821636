"""A pass of `guard` beside `history`, and how soon `guard --for` answers an OOM kill, on simulated nodes."""

import json
import statistics
import subprocess
import threading
import time

import kube
import scale
from measure import RIGHTSIZER, SCRATCH, measure, sheet, summary
from rollouts import note_first

RECORD: str = "k8s-rightsizer/record"
KILLS: int = 10


def deployments(index: int) -> str:
    return f"/apis/apps/v1/namespaces/{scale.space_of(index)}/deployments"


def grow_with_records(count: int) -> None:
    """`apply` lowers one workload's memory limit to what the others start with, and each of them gets a copy of its record."""
    scale.grow(0, 1, replicas=1)
    for limit in ["256Mi", "128Mi"]:
        file = sheet([f"{scale.space_of(0)},w0,app,{limit}"], "Namespace,Deployment,Container,New Memory Limit")
        measure(f"{RIGHTSIZER} apply {file} --use-limits --post-rollout-check-sec 0")
    real = json.loads(kube.call("GET", f"{deployments(0)}/w0")["metadata"]["annotations"][RECORD])

    def copy(workload: kube.Json) -> None:
        own = workload["metadata"]
        text = json.dumps({**real, "changes": [{**real["changes"][-1], "uid": own["uid"]}]})
        path = f"/apis/apps/v1/namespaces/{own['namespace']}/deployments/{own['name']}"
        kube.call("PATCH", path, {"metadata": {"annotations": {RECORD: text}}})

    scale.grow(1, count, replicas=1, then=copy)


def one_pass(count: int) -> float:
    history = measure(f"{RIGHTSIZER} history -o json", times=3)
    ours = measure(f"{RIGHTSIZER} guard -o json", times=3)
    remark = f"{ours.seconds / history.seconds:.2f} times as long ({summary({'LIVE': count})['apiRequests']} API requests)"
    print(f"guard of {count} workloads with records: {ours} beside {history} for history = {remark}", flush=True)
    return ours.seconds


def kill(index: int) -> float:
    """Returns the milliseconds from reporting an OOM kill to a watch showing the patch."""
    report_kill = kube.oom_kill(scale.space_of(index), f"w{index}")

    def is_restored(line: str) -> bool:
        workload = json.loads(line)["object"]
        limits = workload["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
        return bool(workload["metadata"]["name"] == f"w{index}" and limits["memory"] == "256Mi")

    restored: list[float] = []
    watching = threading.Barrier(2)
    thread = threading.Thread(target=note_first, args=(deployments(index), is_restored, restored, watching), daemon=True)
    thread.start()
    watching.wait()
    killed = time.perf_counter()
    report_kill()
    thread.join(90)
    assert restored, f"w{index} was not restored"
    return (restored[0] - killed) * 1000


def reaction(count: int, pass_seconds: float) -> None:
    command = [RIGHTSIZER, "guard", "--for", "20m", "--max-failures", "0", "--yes", "--log-level", "error"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=SCRATCH) as guard:
        try:
            # Its first pass has to be over, or that would be what finds the kill.
            time.sleep(2 + 2 * pass_seconds)
            delays: list[float] = []
            for turn in range(KILLS):
                delays.append(kill(1 + turn * (count - 1) // KILLS))
                time.sleep(1)
        finally:
            guard.kill()
    spread = f"median {statistics.median(delays):.0f} ms, worst {max(delays):.0f} ms of {KILLS}"
    print(f"OOM kill to restored template under guard --for, among {count} workloads: {spread}", flush=True)


def main(count: int = 5000) -> None:
    with kube.simulated_nodes(scale.NODES):
        grow_with_records(count)
        reaction(count, one_pass(count))


if __name__ == "__main__":
    main()
