"""`remediate` beside `kubectl delete pods`."""

from concurrent.futures import ThreadPoolExecutor

import kube
from measure import RIGHTSIZER, Cost, compare, measure


def fail_pods(count: int) -> None:
    owner = kube.call("GET", "/api/v1/namespaces/failed/serviceaccounts/default")["metadata"]
    owners = [{"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": owner["uid"]}]

    def fail(index: int) -> None:
        pods = "/api/v1/namespaces/failed/pods"
        spec = {"containers": [kube.container("app")], "schedulerName": "none"}
        kube.call("POST", pods, {"metadata": {"name": f"p{index}", "ownerReferences": owners}, "spec": spec})
        kube.call("PATCH", f"{pods}/p{index}/status", {"status": {"phase": "Failed", "reason": "OutOfcpu"}})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fail, range(count)))


def clean_up(count: int) -> None:
    costs: list[Cost] = []
    for command in [f"{RIGHTSIZER} remediate failed-pods --failed-for 0s", "kubectl delete pods --field-selector status.phase=Failed"]:
        fail_pods(count)
        costs.append(measure(f"{command} -n failed"))
        assert not kube.call("GET", "/api/v1/namespaces/failed/pods")["items"]
    compare(f"remediate {count} failed pods", costs[0], costs[1])


kube.namespace("failed")
clean_up(200)
clean_up(2000)
