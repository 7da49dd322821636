"""The little of the API that the benchmarks need, over the throwaway cluster's own kubeconfig."""

import http.client
import json
import os
import re
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

type Json = dict[str, Any]

_KUBECONFIG: Path = Path(os.environ["RIGHTSIZER_LAB"]) / "kubeconfig"
PORT, _TOKEN = re.findall(r"127.0.0.1:(\d+).*token: (\w+)", _KUBECONFIG.read_text(), re.S)[0]
_TLS: ssl.SSLContext = ssl.create_default_context(cafile=_KUBECONFIG.with_name("ca.crt"))
_local: threading.local = threading.local()


def send(method: str, path: str, body: Json | None = None) -> http.client.HTTPResponse:
    if not hasattr(_local, "connection"):
        _local.connection = http.client.HTTPSConnection("127.0.0.1", int(PORT), context=_TLS)
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {_TOKEN}", "Content-Type": kind}
    try:
        _local.connection.request(method, path, body and json.dumps(body), headers)
        return _local.connection.getresponse()
    except (OSError, http.client.HTTPException):
        # The server closes a connection that has been idle.
        _local.connection.close()
        _local.connection.request(method, path, body and json.dumps(body), headers)
        return _local.connection.getresponse()


def call(method: str, path: str, body: Json | None = None) -> Json:
    response = send(method, path, body)
    answer: Json = json.load(response)
    if response.status >= 400:
        raise RuntimeError(f"{method} {path}: {answer['message']}")
    return answer


def until(holds: Callable[[], bool], pause: float = 0.5) -> None:
    deadline = time.monotonic() + 1200
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError("the cluster did not settle")
        time.sleep(pause)


@contextmanager
def simulated_nodes(count: int) -> Iterator[None]:
    with subprocess.Popen([os.environ["SIMULATED_KUBELET"], str(count)]) as kubelet:
        try:
            until(lambda: len(call("GET", "/api/v1/nodes")["items"]) == count)
            yield
        finally:
            kubelet.kill()


def kubeconfig(ports: dict[str, int]) -> str:
    """A context of each name, which reaches this cluster through a port on loopback."""
    trust = {"certificate-authority": str(_KUBECONFIG.with_name("ca.crt"))}
    clusters = [{"name": name, "cluster": {"server": f"https://127.0.0.1:{port}", **trust}} for name, port in ports.items()]
    contexts = [{"name": name, "context": {"cluster": name, "user": "admin"}} for name in ports]
    users = [{"name": "admin", "user": {"token": _TOKEN}}]
    whole = {"clusters": clusters, "contexts": contexts, "users": users, "current-context": next(iter(ports))}
    return json.dumps({"apiVersion": "v1", "kind": "Config", **whole})


def namespace(name: str) -> None:
    call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    until(lambda: bool(call("GET", f"/api/v1/namespaces/{name}/serviceaccounts")["items"]), 0.02)


def container(name: str, **more: Any) -> Json:
    resources = {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "128Mi"}}
    return {"name": name, "image": "lab.invalid/busybox:1", "resources": resources, **more}


def deploy(space: str, name: str, replicas: int, pod: Json) -> Json:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return call("POST", f"/apis/apps/v1/namespaces/{space}/deployments", {"metadata": {"name": name}, "spec": spec})


def is_available(space: str) -> bool:
    deployments = call("GET", f"/apis/apps/v1/namespaces/{space}/deployments")["items"]
    return all(one["status"].get("availableReplicas") == one["spec"]["replicas"] for one in deployments)


def oom_kill(space: str, app: str) -> Callable[[], Json]:
    """Returns the call that reports an OOM kill in one of its pods, as a kubelet would."""
    pods = f"/api/v1/namespaces/{space}/pods"
    pod = call("GET", f"{pods}?labelSelector=app%3D{app}")["items"][0]
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    ended = {"reason": "OOMKilled", "exitCode": 137, "startedAt": pod["status"]["startTime"], "finishedAt": now}
    first, *others = pod["status"]["containerStatuses"]
    first |= {"restartCount": 1, "lastState": {"terminated": ended}, "state": {"running": {"startedAt": now}}}
    return lambda: call("PATCH", f"{pods}/{pod['metadata']['name']}/status", {"status": {"containerStatuses": [first, *others]}})
