{{- define "rightsizer.remediatePod" -}}
{{- $remediation := .Values.remediation }}
{{- $watch := eq $remediation.mode "watch" }}
{{- $config := $remediation.existingConfigMap | default (ternary "" (printf "%s-remediate" (include "rightsizer.name" .)) (empty $remediation.config)) -}}
metadata:
  labels:
    {{- merge (dict "app.kubernetes.io/component" "remediate") (include "rightsizer.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "checksum/config" (toJson $remediation.config | sha256sum)) .Values.podAnnotations | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "rightsizer.remediateAccount" . | quote }}
  restartPolicy: {{ ternary "Always" "Never" $watch }}
  {{- include "rightsizer.pod" . | nindent 2 }}
  containers:
    - name: remediate
      {{- include "rightsizer.container" . | nindent 6 }}
      args:
        - remediate
        {{- range $remediation.rules }}
        - {{ . }}
        {{- end }}
        - --yes
        - --dry-run={{ not (empty (or $remediation.dryRun .Values.settings.dryRun)) }}
        - --log-level={{ .Values.settings.logLevel }}
        {{- if $watch }}
        - --watch
        {{- end }}
        {{- if $config }}
        - --config=/config
        {{- end }}
        {{- with .Values.rbac.namespaces }}
        - --namespace={{ join "," . }}
        {{- end }}
        {{- range $remediation.extraArgs }}
        - {{ quote . }}
        {{- end }}
      resources: {{ toJson $remediation.resources }}
  {{- if $config }}
      volumeMounts: [{name: config, mountPath: /config}]
  volumes: [{name: config, configMap: {name: {{ quote $config }}}}]
  {{- end }}
{{- end }}

{{- if .Values.remediation.enabled }}
{{- $name := printf "%s-remediate" (include "rightsizer.name" .) }}
{{- $watch := eq .Values.remediation.mode "watch" }}
apiVersion: {{ ternary "apps/v1" "batch/v1" $watch }}
kind: {{ ternary "Deployment" "CronJob" $watch }}
metadata:
  {{- include "rightsizer.metadata" (list . $name) | nindent 2 }}
  annotations:
    k8s-rightsizer/skip: "true"
spec:
  {{- if $watch }}
  replicas: 1
  # Two at once would each take an old pod of the same owner.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "rightsizer.selector" . | nindent 6 }}
      app.kubernetes.io/component: remediate
  template:
    {{- include "rightsizer.remediatePod" . | nindent 4 }}
  {{- else }}
  schedule: {{ quote .Values.remediation.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        {{- include "rightsizer.remediatePod" . | nindent 8 }}
  {{- end }}
{{- with .Values.remediation.config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rightsizer.metadata" (list $ $name) | nindent 2 }}
data:
  {{- range $file, $content := . }}
  {{ quote $file }}: {{ ternary (toString $content) (toJson $content) (kindIs "string" $content) | quote }}
  {{- end }}
{{- end }}
{{- end }}
