{{- define "rightsizer.guardRules" -}}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [get, list]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get, list]}
- {apiGroups: [batch], resources: [jobs], verbs: [list]}
- {apiGroups: [apps], resources: [replicasets], verbs: [list]}
- {apiGroups: [""], resources: [pods, limitranges, resourcequotas], verbs: [list]}
{{- if not (or .Values.guard.dryRun .Values.settings.dryRun) }}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [watch, patch]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [patch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [watch, patch]}
- {apiGroups: [argoproj.io], resources: [rollouts/status], verbs: [patch]}
- {apiGroups: [apps], resources: [replicasets, controllerrevisions], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, patch]}
# A change is taken back the way that it was made, which may have been in place.
- {apiGroups: [""], resources: [pods], verbs: [get, watch, patch, delete]}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
- {apiGroups: [apps], resources: [replicasets], verbs: [patch, delete]}
{{- end }}
{{- end }}

{{- if .Values.guard.enabled }}
{{- $name := printf "%s-guard" (include "rightsizer.name" .) }}
{{- $guard := .Values.guard }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "rightsizer.metadata" (list . $name) | nindent 2 }}
  annotations:
    k8s-rightsizer/skip: "true"
spec:
  schedule: {{ quote $guard.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        metadata:
          labels:
            {{- merge (dict "app.kubernetes.io/component" "guard") (include "rightsizer.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 12 }}
          annotations: {{ toJson .Values.podAnnotations }}
        spec:
          serviceAccountName: {{ include "rightsizer.guardAccount" . | quote }}
          restartPolicy: Never
          terminationGracePeriodSeconds: {{ .Values.job.terminationGracePeriodSeconds }}
          {{- include "rightsizer.pod" . | nindent 10 }}
          containers:
            - name: guard
              {{- include "rightsizer.container" . | nindent 14 }}
              args:
                - guard
                - --yes
                - --dry-run={{ not (empty (or $guard.dryRun .Values.settings.dryRun)) }}
                - --log-level={{ .Values.settings.logLevel }}
                - --since={{ $guard.since }}
                - --max-failures={{ $guard.maxFailures }}
                - --grace-period={{ sub .Values.job.terminationGracePeriodSeconds 15 }}s
                - --report=/results
                {{- with .Values.rbac.namespaces }}
                - --namespace={{ join "," . }}
                {{- end }}
                {{- include "rightsizer.prometheusArgs" . | nindent 16 }}
                {{- range $guard.extraArgs }}
                - {{ quote . }}
                {{- end }}
              resources: {{ toJson .Values.resources }}
              volumeMounts: [{name: results, mountPath: /results}]
          volumes: [{name: results, emptyDir: {}}]
{{- if .Values.rbac.create }}
{{- $nodes := "- {apiGroups: [\"\"], resources: [nodes], verbs: [list, watch]}" }}
{{- include "rightsizer.access" (list . (include "rightsizer.guardAccount" .) (include "rightsizer.guardRules" .) $nodes "guard") }}
{{- end }}
{{- end }}
