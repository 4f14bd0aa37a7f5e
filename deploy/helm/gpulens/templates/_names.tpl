{{/* Most helpers take (list $ PART), where PART is agent, poller, pipeline, alerts or dashboard. */}}

{{- define "gpulens.prefix" -}}
{{ contains "gpulens" .Release.Name | ternary .Release.Name (print .Release.Name "-gpulens") | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "gpulens.name" -}}
{{ include "gpulens.prefix" (first .) }}-{{ last . }}
{{- end }}

{{- define "gpulens.selector" -}}
app.kubernetes.io/name: gpulens
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "gpulens.labels" -}}
{{ include "gpulens.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "gpulens.metadata" -}}
name: {{ include "gpulens.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "gpulens.labels" . | nindent 2 }}
{{- end }}
