{{- if .Values.dashboard.enabled }}
{{- $this := list . "dashboard" }}
{{- $args := list (.Values.dashboard.service | ternary "--host=0.0.0.0" "--host=127.0.0.1") }}
{{- /* The kubelet cannot reach a pod's loopback, so the probe runs inside. */}}
{{- $own := dig "dashboard" dict .Values.settings }}
{{- $base := (urlParse (dig "url" "" $own)).path | trimSuffix "/" }}
{{- $check := printf "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8501); c.request('GET', '%s/_stcore/health'); exit(c.getresponse().status != 200)" $base }}
{{- /* Acknowledgements and silences go into the store. Where no one may make them, it is mounted read-only. */}}
{{- $writes := or $own.writers (dig "anonymous_writes" (not .Values.dashboard.service) $own) }}
{{- $probe := dict "exec" (dict "command" (list "python" "-c" $check)) -}}
{{ include "gpulens.deployment" (dict "root" . "part" "dashboard" "store" (ternary "read" "write" (not $writes)) "args" $args "probe" $probe "port" (dict "name" "http" "containerPort" 8501)) }}
{{- if .Values.dashboard.service }}
---
apiVersion: v1
kind: Service
metadata: {{- include "gpulens.metadata" $this | nindent 2 }}
spec:
  selector: {{- include "gpulens.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: 8501, targetPort: http}
{{- end }}
{{- end }}
