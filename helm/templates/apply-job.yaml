{{- if .Values.apply.enabled }}
{{- $source := .Values.recommendations }}
{{- $claim := $source.persistentVolumeClaim }}
{{- $file := ternary (ternary "recommendations" $source.configMap.key (empty $source.configMap.name)) $claim.path (empty $claim.name) }}
{{- $path := printf "/input/%s" $file }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "rightsizer.metadata" (list . (include "rightsizer.job" .)) | nindent 2 }}
spec:
  backoffLimit: {{ int .Values.job.backoffLimit }}
  {{- if not (kindIs "invalid" .Values.job.ttlSecondsAfterFinished) }}
  ttlSecondsAfterFinished: {{ int .Values.job.ttlSecondsAfterFinished }}
  {{- end }}
  # The first rule that matches decides: a disrupted pod is replaced, and a verdict is final. A pod that is simply
  # deleted exits with 143, and is replaced up to the backoff limit.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 2, 3]}
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/component" "apply") (include "rightsizer.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The Job's own savings invite consolidation of its node. */}}
        {{- merge (dict) .Values.podAnnotations (dict "karpenter.sh/do-not-disrupt" "true" "cluster-autoscaler.kubernetes.io/safe-to-evict" "false") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "rightsizer.applyAccount" . | quote }}
      restartPolicy: Never
      terminationGracePeriodSeconds: {{ int .Values.job.terminationGracePeriodSeconds }}
      {{- include "rightsizer.pod" . | nindent 6 }}
      containers:
        - name: apply
          {{- include "rightsizer.container" . | nindent 10 }}
          args:
            - apply
            - {{ quote $path }}
            - --yes
            - --stopped-exit-code=143
            - --grace-period={{ sub (int .Values.job.terminationGracePeriodSeconds) 15 }}s
            - --report-configmap={{ include "rightsizer.results" . | replace " " "," }}
            {{- if $claim.name }}
            - {{ printf "--report=%s" (dir $path) | quote }}
            - --wait-for-file={{ $claim.wait | default 0 }}
            {{- end }}
            {{- with .Values.rbac.namespaces }}
            - --namespace={{ join "," . }}
            {{- end }}
            {{- range $key, $value := .Values.settings }}
            {{- if has $key (list "retargetHpa" "surgeUnderPdb") }}
            {{- if $value }}
            - --{{ kebabcase $key }}
            {{- end }}
            {{- else if eq $key "where" }}
            {{- range $value }}
            - {{ printf "--where=%s" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- else if not (has (toJson $value) (list "null" "[]" "\"\"")) }}
            - {{ printf "--%s=%s" (kebabcase $key) (ternary (join "," $value) (toJson $value) (or (kindIs "slice" $value) (kindIs "string" $value))) | replace "$" "$$" | quote }}
            {{- end }}
            {{- end }}
            {{- include "rightsizer.prometheusArgs" . | nindent 12 }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: input, mountPath: /input}
            - {name: work, mountPath: /work}
      volumes:
        - {name: work, emptyDir: {}}
        - name: input
          {{- if $claim.name }}
          persistentVolumeClaim: {claimName: {{ quote $claim.name }}}
          {{- else }}
          # Optional, so that a missing map or key fails the Job with a message and does not leave it waiting.
          configMap:
            name: {{ $source.configMap.name | default (printf "%s-input" (include "rightsizer.job" .)) | quote }}
            optional: {{ not (empty $source.configMap.name) }}
          {{- end }}
{{- end }}
