{{- define "gpulens.actions" -}}
{{ dig "actions" "mode" "off" .Values.settings }}
{{- end }}

{{/* With no one to tell and nothing to do, the command would exit at once. */}}
{{- define "gpulens.alerting" -}}
{{- $wanted := or .Values.alerts.webhookSecret (dig "alerts" "receivers" list .Values.settings) (ne (include "gpulens.actions" .) "off") }}
{{- if and .Values.alerts.enabled $wanted }}true{{ end }}
{{- end }}

{{- define "gpulens.alertsRules" -}}
- {apiGroups: [""], resources: [nodes], verbs: [list{{ if eq (include "gpulens.actions" .) "on" }}, get, patch{{ end }}]}
{{- end }}

{{- if include "gpulens.alerting" . }}
{{- $acts := ne (include "gpulens.actions" .) "off" }}
{{- $env := list }}
{{- with .Values.alerts.webhookSecret }}
{{- $env = list (dict "name" "GPULENS_ALERTS__WEBHOOK" "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "url"))) }}
{{- end -}}
{{ include "gpulens.deployment" (dict "root" . "part" "alerts" "store" "write" "env" $env "api" $acts) }}
{{- if $acts }}
---
{{ include "gpulens.rights" (list . "alerts" (include "gpulens.alertsRules" .)) }}
{{- end }}
{{- end }}
