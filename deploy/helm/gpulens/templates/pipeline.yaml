{{- if .Values.pipeline.enabled -}}
{{ include "gpulens.deployment" (dict "root" . "part" "pipeline" "store" "write") }}
{{- end }}
