{{- /* A running Job is stopped, and given time to revert, before Helm takes its permissions away. */}}
{{- $name := include "rightsizer.name" . }}
{{- $jobs := list }}{{ $hooks := list }}
{{- range (lookup "batch/v1" "Job" .Release.Namespace "").items }}
{{- if and .status.active (regexMatch (printf "^%s-[0-9]+$" $name) .metadata.name) }}
{{- $jobs = append $jobs .metadata.name }}{{ $hooks = list "pre-upgrade" }}
{{- end }}
{{- end }}
{{- if and .Values.apply.enabled (not .Values.settings.dryRun) }}
{{- $jobs = append $jobs (include "rightsizer.job" .) }}{{ $hooks = append $hooks "pre-delete" }}
{{- end }}
{{- if and $jobs .Values.rbac.create .Values.job.stopHook }}
{{- $name = printf "%s-stop" $name }}
{{- $annotations := dict "helm.sh/hook" (join "," $hooks) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := printf "%s\nannotations: %s" (include "rightsizer.metadata" (list . $name)) (toJson $annotations) | nindent 2 }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata }}
rules:
  - {apiGroups: [batch], resources: [jobs], resourceNames: {{ toJson $jobs }}, verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "rightsizer.metadata" (list . $name) | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $annotations .Values.podAnnotations | toJson }}
spec:
  serviceAccountName: {{ quote $name }}
  restartPolicy: Never
  activeDeadlineSeconds: {{ add (int .Values.job.terminationGracePeriodSeconds) 60 }}
  {{- include "rightsizer.pod" . | nindent 2 }}
  containers:
    - name: stop
      {{- include "rightsizer.container" . | nindent 6 }}
      args: {{ prepend $jobs "stop-job" | toJson }}
      resources: {{ toJson .Values.remediation.resources }}
{{- end }}
