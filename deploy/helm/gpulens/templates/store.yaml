{{- if and (not .Values.store.url) (not .Values.store.existingClaim) (or .Values.pipeline.enabled .Values.dashboard.enabled (include "gpulens.alerting" .)) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "gpulens.metadata" (list . "store") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # uninstalling deletes no history
spec:
  accessModes: [{{ .Values.store.accessMode }}]
  {{- with .Values.store.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.store.size }}
{{- end }}
