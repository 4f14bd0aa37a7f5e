{{- define "gpulens.pollerRules" -}}
- {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
{{- end }}

{{- if .Values.poller.enabled -}}
{{ include "gpulens.deployment" (dict "root" . "part" "poller" "api" true) }}
---
{{ include "gpulens.rights" (list . "poller" (include "gpulens.pollerRules" .)) }}
{{- end }}
