{{- define "rightsizer.remediateRules" -}}
{{- $remediation := .Values.remediation }}
{{- $rules := $remediation.rules | default (list "crash-loop" "old-pods" "failed-pods") }}
{{- $writes := not (or $remediation.dryRun .Values.settings.dryRun) }}
{{- $evicts := or (has "crash-loop" $rules) (has "old-pods" $rules) }}
{{- $deletes := or (has "failed-pods" $rules) (has "completed-pods" $rules) -}}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- if or (eq $remediation.mode "watch") (and $writes (has "old-pods" $rules)) }}
- {apiGroups: [""], resources: [pods], verbs: [watch]}
{{- end }}
{{- if $evicts }}
- {apiGroups: [""], resources: [events], verbs: [list]}
{{- end }}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
{{- if or $evicts $deletes }}
# A pod's owners may carry k8s-rightsizer/skip.
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [get]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get]}
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
{{- end }}
{{- if has "orphan-pvcs" $rules }}
- {apiGroups: [""], resources: [persistentvolumeclaims, podtemplates, replicationcontrollers], verbs: [list]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [list]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
{{- end }}
{{- if $writes }}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if or $evicts $deletes }}
- {apiGroups: [""], resources: [pods], verbs: [get, patch{{ if $deletes }}, delete{{ end }}]}
{{- end }}
{{- if $evicts }}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- if has "orphan-pvcs" $rules }}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, patch, delete]}
{{- end }}
{{- end }}
{{- end }}

{{- if and .Values.remediation.enabled .Values.rbac.create }}
{{- $volumes := ternary "- {apiGroups: [\"\"], resources: [persistentvolumes], verbs: [get]}" "" (has "orphan-pvcs" .Values.remediation.rules) }}
{{- include "rightsizer.access" (list . (include "rightsizer.remediateAccount" .) (include "rightsizer.remediateRules" .) $volumes "remediate") }}
{{- end }}
