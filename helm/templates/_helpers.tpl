{{/* Short enough for a CronJob's name once a suffix is added. */}}
{{- define "rightsizer.name" -}}
{{- $name := ternary .Release.Name (printf "%s-rightsizer" .Release.Name) (contains "rightsizer" .Release.Name) -}}
{{- if gt (len $name) 40 }}{{ $name = printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum $name | trunc 6) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* A Job cannot be changed, so each revision has its own. */}}
{{- define "rightsizer.job" -}}
{{ include "rightsizer.name" . }}-{{ .Release.Revision }}
{{- end }}

{{/* Separated by spaces. Revisions start again after a reinstall, so names that an earlier one kept are passed over. */}}
{{- define "rightsizer.results" -}}
{{- $first := printf "%s-result" (include "rightsizer.job" .) }}{{ $stem := $first }}
{{- range $attempt := untilStep 2 1000 1 }}
{{- if not (lookup "v1" "ConfigMap" $.Release.Namespace (printf "%s-0" $stem)) }}{{ break }}{{ end }}
{{- $stem = printf "%s%d" $first $attempt }}
{{- end }}
{{- range $part := until (int .Values.results.configMaps) }}{{ if $part }} {{ end }}{{ $stem }}-{{ $part }}{{ end -}}
{{- end }}

{{- define "rightsizer.applyAccount" -}}
{{ .Values.serviceAccount.name | default (include "rightsizer.name" .) }}
{{- end }}

{{- define "rightsizer.remediateAccount" -}}
{{ include "rightsizer.applyAccount" . }}{{ if .Values.serviceAccount.create }}-remediate{{ end }}
{{- end }}

{{- define "rightsizer.guardAccount" -}}
{{ include "rightsizer.applyAccount" . }}{{ if .Values.serviceAccount.create }}-guard{{ end }}
{{- end }}

{{- define "rightsizer.prometheusArgs" -}}
{{- $prometheus := .Values.prometheus }}
{{- if $prometheus.url }}
{{- range $flag, $value := dict "prometheus" $prometheus.url "prometheus-selector" $prometheus.selector "lookback" $prometheus.lookback "max-throttling" $prometheus.maxThrottling }}
{{- if $value }}
- {{ printf "--%s=%v" $flag $value | quote }}
{{- end }}
{{- end }}
{{- range $prometheus.gates }}
- {{ printf "--gate=%s" . | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "rightsizer.selector" -}}
app.kubernetes.io/name: k8s-rightsizer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rightsizer.labels" -}}
{{ include "rightsizer.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list ROOT NAME). */}}
{{- define "rightsizer.metadata" -}}
name: {{ index . 1 | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "rightsizer.labels" (first .) | nindent 2 }}
{{- end }}

{{/* What all our pods share. Meets the restricted Pod Security level. */}}
{{- define "rightsizer.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "rightsizer.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (toJson (.Values.image.tag | default .Chart.AppVersion) | trimAll "\"") | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- with .Values.extraEnv }}
env: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes (list ROOT ACCOUNT NAMESPACED_RULES CLUSTER_RULES SUFFIX). Cluster-wide names carry the release's namespace. */}}
{{- define "rightsizer.access" -}}
{{- $root := first . }}{{ $account := index . 1 }}{{ $namespaced := index . 2 }}{{ $clusterWide := index . 3 }}
{{- $name := printf "%s:%s:%s" $root.Release.Namespace (include "rightsizer.name" $root) (index . 4) }}
{{- if $root.Values.rbac.namespaces }}
{{- range $root.Values.rbac.namespaces | uniq }}
{{ include "rightsizer.role" (list $root $account $name . $namespaced) }}
{{- end }}
{{- else }}
{{- $clusterWide = printf "%s\n%s" $namespaced $clusterWide }}
{{- end }}
{{- if trim $clusterWide }}
{{ include "rightsizer.role" (list $root $account $name "" $clusterWide) }}
{{- end }}
{{- end }}

{{/* Takes (list ROOT ACCOUNT NAME NAMESPACE RULES). With no namespace it is a ClusterRole. */}}
{{- define "rightsizer.role" -}}
{{- $root := first . }}{{ $name := index . 2 }}{{ $namespace := index . 3 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $name "labels" (include "rightsizer.labels" $root | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- index . 4 | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 1 | quote }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
