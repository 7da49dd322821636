{{- define "rightsizer.applyRules" -}}
{{- $settings := .Values.settings -}}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get, list]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [get, list]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get, list]}
- {apiGroups: [batch], resources: [jobs], verbs: [list]}
- {apiGroups: [apps], resources: [replicasets], verbs: [get]}
- {apiGroups: [""], resources: [pods, limitranges, resourcequotas], verbs: [list]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
{{- if .Values.rbac.readConfigMaps }}
- {apiGroups: [""], resources: [configmaps], verbs: [get]}
{{- end }}
{{- if or (not $settings.dryRun) (eq (toString $settings.dryRun) "server") }}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [patch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [patch]}
# For dry runs only. An account that may patch a workload can already make any pod in its namespace.
- {apiGroups: [""], resources: [pods], verbs: [create]}
{{- if contains "unverifiable" (toJson (list $settings.allow .Values.extraArgs)) }}
- {apiGroups: [batch], resources: [cronjobs], verbs: [patch]}
{{- end }}
{{- end }}
{{- if not $settings.dryRun }}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [watch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [watch]}
# A rollback skips the steps of a Rollout's strategy.
- {apiGroups: [argoproj.io], resources: [rollouts/status], verbs: [patch]}
- {apiGroups: [apps], resources: [replicasets, controllerrevisions], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods, resourcequotas], verbs: [watch]}
- {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
# A StatefulSet that is rolled back stays broken until its stuck pod is deleted.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- if has $settings.mode (list "auto" "in-place") }}
- {apiGroups: [""], resources: [pods], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
- {apiGroups: [apps], resources: [replicasets], verbs: [patch, delete]}
{{- end }}
{{- if $settings.retargetHpa }}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, patch]}
{{- end }}
{{- end }}
{{- end }}

{{- define "rightsizer.applyClusterRules" -}}
- {apiGroups: [""], resources: [nodes], verbs: [list{{ if not .Values.settings.dryRun }}, watch{{ end }}]}
- {apiGroups: [""], resources: [namespaces], verbs: [get, list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get, list]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
{{- if or (not .Values.settings.dryRun) (eq (toString .Values.settings.dryRun) "server") }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings, mutatingwebhookconfigurations]
  verbs: [list]
{{- end }}
{{- end }}

{{- if and .Values.apply.enabled .Values.rbac.create }}
{{- $account := include "rightsizer.applyAccount" . }}
{{- include "rightsizer.access" (list . $account (include "rightsizer.applyRules" .) (include "rightsizer.applyClusterRules" .) "apply") }}
{{- $results := printf "- {apiGroups: [\"\"], resources: [configmaps], resourceNames: %s, verbs: [patch]}" (include "rightsizer.results" . | splitList " " | toJson) }}
{{ include "rightsizer.role" (list . $account (printf "%s-results" (include "rightsizer.name" .)) .Release.Namespace $results) }}
{{- end }}
