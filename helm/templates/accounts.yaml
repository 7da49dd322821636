{{- $accounts := list }}
{{- if .Values.apply.enabled }}{{ $accounts = append $accounts (include "rightsizer.applyAccount" .) }}{{ end }}
{{- if .Values.remediation.enabled }}{{ $accounts = append $accounts (include "rightsizer.remediateAccount" .) }}{{ end }}
{{- if .Values.guard.enabled }}{{ $accounts = append $accounts (include "rightsizer.guardAccount" .) }}{{ end }}
{{- if not $accounts }}{{ fail "nothing to install: enable apply, guard or remediation" }}{{ end }}
{{- if .Values.serviceAccount.create }}
{{- range $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rightsizer.metadata" (list $ .) | nindent 2 }}
  {{- with $.Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
