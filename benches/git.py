"""`apply --git` and `guard --git` beside rendering the affected sources once. Half the applications use Kustomize, and half Helm."""

import json
import os
import shutil
import textwrap

import kube
from measure import RIGHTSIZER, SCRATCH, Cost, measure, sheet, summary

ENVIRONMENTS: list[str] = ["dev", "staging", "prod"]
CORES: int = len(os.sched_getaffinity(0))
KUSTOMIZE: str = "kustomize build" if shutil.which("kustomize") else "kubectl kustomize"
RESOURCES: str = "requests:\n  cpu: 10m\n  memory: 16Mi\nlimits:\n  memory: 128Mi"
MANIFESTS: str = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: NAME
  labels: {app.kubernetes.io/instance: NAME}
spec:
  selector:
    matchLabels: {app: NAME}
  template:
    metadata:
      labels: {app: NAME}
    spec:
      containers:
      - name: app
        image: lab.invalid/busybox:1
        resources:
RESOURCES
---
apiVersion: v1
kind: Service
metadata:
  name: NAME
spec:
  selector: {app: NAME}
  ports:
  - port: 8080
"""
APPLICATION: str = """\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: {name}-{environment}
spec:
  destination:
    namespace: {environment}
  source: {source}
"""


def write(path: str, text: str) -> None:
    file = SCRATCH / "platform" / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def with_kustomize(name: str, environment: str) -> tuple[kube.Json, str]:
    """Returns the Application's source, and the command that renders it."""
    base, overlay = f"apps/{name}/base", f"apps/{name}/overlays/{environment}"
    write(f"{base}/app.yaml", MANIFESTS.replace("NAME", name).replace("RESOURCES", textwrap.indent(RESOURCES, " " * 10)))
    write(f"{base}/kustomization.yaml", "resources:\n- app.yaml\n")
    write(f"{overlay}/kustomization.yaml", f"namespace: {environment}\nresources:\n- ../../base\n")
    return {"path": overlay}, f"{KUSTOMIZE} {overlay}"


def with_helm(name: str, environment: str) -> tuple[kube.Json, str]:
    chart, values = f"charts/{name}", f"values-{environment}.yaml"
    template = MANIFESTS.replace("NAME", "{{ .Release.Name }}").replace("RESOURCES", "{{ toYaml .Values.resources | indent 10 }}")
    write(f"{chart}/Chart.yaml", f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n")
    write(f"{chart}/templates/app.yaml", template)
    write(f"{chart}/values.yaml", f"resources:\n{textwrap.indent(RESOURCES, '  ')}\n")
    write(f"{chart}/{values}", f"environment: {environment}\n")
    source = {"path": chart, "helm": {"releaseName": name, "valueFiles": [values]}}
    return source, f"helm template {name} {chart} -n {environment} -f {chart}/{values}"


def mark(name: str, part: str, key: str, value: str) -> None:
    kube.call("PATCH", f"/apis/apps/v1/namespaces/prod/deployments/{name}", {"metadata": {part: {key: value}}})


def repository(count: int) -> dict[str, str]:
    """Returns the command that renders each application for production, which is what the cluster runs."""
    renders: dict[str, str] = {}
    kube.namespace("prod")
    for index in range(count):
        name = f"app-{index}"
        for environment in ENVIRONMENTS:
            source, renders[name] = [with_kustomize, with_helm][index % 2](name, environment)
            write(f"argocd/{environment}/{name}.yaml", APPLICATION.format(name=name, environment=environment, source=json.dumps(source)))
        kube.deploy("prod", name, 1, {"containers": [kube.container("app")], "nodeName": f"simulated-{index % 10}"})
        mark(name, "labels", "app.kubernetes.io/instance", name)
    git = "git -c user.name=bench -c user.email=bench@example.invalid -c commit.gpgSign=false"
    measure(f"cd platform && git init -q && git add . && {git} commit -qm Start")
    return renders


def render(renders: dict[str, str], names: list[str]) -> Cost:
    (SCRATCH / "renders").write_text("".join(f"{renders[name]}\n" for name in names))
    return measure(f"cd platform && xargs -P{CORES} -L1 env <../renders")


def land(renders: dict[str, str], names: list[str], how: str) -> None:
    """Every size is in a shared file, so each row needs an override."""
    kube.until(lambda: kube.is_available("prod"))
    theirs = render(renders, names)
    file = sheet([f"prod,Deployment,{name},app,5m,20Mi" for name in names])
    ours = measure(f"{RIGHTSIZER} apply {file} --git platform -o json")
    summary({"WRITTEN": len(names)})
    measure("cd platform && git checkout -q . && git clean -qfd")
    work = f"--git of {len(names)} of {len(renders)} applications, {how}"
    print(f"{work}: {ours} beside {theirs} under xargs -P{CORES} = {ours.seconds / theirs.seconds:.2f} times as long", flush=True)


def take_back(renders: dict[str, str], failing: list[str]) -> None:
    """Every limit is lowered through Git, and a few of them then fail."""
    file = sheet([f"prod,{name},app,64Mi" for name in renders], "Namespace,Deployment,Container,New Memory Limit")
    measure(f"{RIGHTSIZER} apply {file} --use-limits --git platform")
    app = kube.container("app")
    app["resources"]["limits"]["memory"] = "64Mi"
    for name in renders:
        kube.call("PATCH", f"/apis/apps/v1/namespaces/prod/deployments/{name}", {"spec": {"template": {"spec": {"containers": [app]}}}})

    def has_only_new_pods() -> bool:
        pods = kube.call("GET", "/api/v1/namespaces/prod/pods")["items"]
        return all(pod["spec"]["containers"][0]["resources"] == app["resources"] for pod in pods)

    kube.until(lambda: has_only_new_pods() and kube.is_available("prod"))
    quiet = measure(f"{RIGHTSIZER} guard --git platform -o json", times=3)
    summary({"LIVE": len(renders)})
    print(f"guard --git of {len(renders)} applications, none failing: {quiet}", flush=True)
    for name in failing:
        kube.oom_kill("prod", name)()
    theirs = render(renders, failing)
    ours = measure(f"{RIGHTSIZER} guard --git platform -o json", code=1)
    summary({"WRITTEN": len(failing), "LIVE": len(renders) - len(failing)})
    print(f"The same, {len(failing)} failing: {ours} beside {theirs} = {ours.seconds / theirs.seconds:.2f} times as long", flush=True)


def main(count: int = 200) -> None:
    with kube.simulated_nodes(10):
        renders = repository(count)
        names = list(renders)
        land(renders, names, "found by search")
        for name in names:
            mark(name, "annotations", "argocd.argoproj.io/tracking-id", f"{name}-prod:apps/Deployment:prod/{name}")
        land(renders, names, "tracked by Argo CD")
        land(renders, names[:10], "tracked by Argo CD")
        take_back(renders, names[:10])


if __name__ == "__main__":
    main()
