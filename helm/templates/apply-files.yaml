{{- if .Values.apply.enabled }}
{{- $source := .Values.recommendations }}
{{- if ne (list $source.file $source.configMap.name $source.persistentVolumeClaim.name | compact | len) 1 }}
{{- fail "give exactly one source: --set-file recommendations.file=PATH, recommendations.configMap.name or recommendations.persistentVolumeClaim.name" }}
{{- end }}
{{- with $source.file }}
{{- /* Helm stores values as JSON, which turns each byte that is not UTF-8 into U+FFFD. */}}
{{- if and (contains "\x00" .) (or (hasPrefix "\xef\xbf\xbd" .) (gt (len (splitList "\xef\xbf\xbd" .)) 10)) }}
{{- fail "recommendations.file is damaged, since Helm cannot keep a binary value between revisions (--reuse-values); pass --set-file recommendations.file=PATH again" }}
{{- end }}
{{- if gt (len .) 1000000 }}
{{- fail "recommendations.file is too large for a Helm release; use recommendations.persistentVolumeClaim" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rightsizer.metadata" (list $ (printf "%s-input" (include "rightsizer.job" $))) | nindent 2 }}
binaryData:
  recommendations: {{ b64enc . }}
{{- end }}
{{- /* Made here and filled by the Job, which therefore needs no permission to create ConfigMaps. */}}
{{- range include "rightsizer.results" . | splitList " " }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rightsizer.metadata" (list $ .) | nindent 2 }}
    app.kubernetes.io/component: result
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
