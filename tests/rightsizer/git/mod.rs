//! `apply --git`, with real Helm and Kustomize. Each layout's result is synced to the cluster and verified there.

mod argo;
mod flux;
mod guard;
mod helm;
mod kustomize;
mod safety;

/// A Deployment with the containers `app` and `logs`, which names no namespace.
fn manifest(name: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        RUN
        resources:
          requests:
            cpu: 10m  # measured in March
            memory: \"16Mi\"
          limits: {{cpu: 500m, memory: 128Mi}}
      - name: logs
        RUN
"
    )
}

/// A chart with a preset, a list of sidecars, a random password and checksums.
fn chart(folder: &str) -> String {
    r#"=== DIR/Chart.yaml
{apiVersion: v2, name: shop, version: 1.0.0}
=== DIR/values.yaml
server:
  resources:
    requests:
      cpu: 10m
      memory: 16Mi
cache:
  resourcesPreset: small
  resources: {}
sidecars: []
target: 0
=== DIR/templates/all.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {helm.sh/chart: shop-1.0.0, app.kubernetes.io/instance: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations:
        checksum/values: {{ toJson .Values | sha256sum | quote }}
        nonce: {{ randAlpha 8 | quote }}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        RUN
        resources: {{ toJson .Values.server.resources }}
      - name: cache
        RUN
        {{- if .Values.cache.resources }}
        resources: {{ toJson .Values.cache.resources }}
        {{- else }}
        resources: {requests: {cpu: 12m, memory: 20Mi}, limits: {memory: 64Mi}}
        {{- end }}
      {{- range .Values.sidecars }}
      - name: {{ .name }}
        RUN
        resources: {{ toJson .resources }}
      {{- end }}
---
{apiVersion: v1, kind: Secret, metadata: {name: {{ .Release.Name }}}, stringData: {password: {{ randAlpha 20 | quote }}}}
{{- if .Values.target }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: {{ .Release.Name }}}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}}
  maxReplicas: 3
  metrics:
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ .Values.target }}}}}
{{- end }}
"#
    .replace("DIR", folder)
}
