{{- define "gpulens.toml" -}}
{{- include "gpulens.checks" . }}
{{- $kafka := dict "bootstrap" (required "Set kafka.bootstrap to your brokers, such as kafka.kafka.svc:9092." .Values.kafka.bootstrap) }}
{{- with .Values.kafka.caSecret }}
{{- $kafka = merge $kafka (dict "tls" true "tls_ca_file" (printf "/secrets/%s/ca.crt" .)) }}
{{- end }}
{{- with .Values.kafka.clientSecret }}
{{- $kafka = merge $kafka (dict "tls" true "tls_cert_file" (printf "/secrets/%s/tls.crt" .) "tls_key_file" (printf "/secrets/%s/tls.key" .)) }}
{{- end }}
{{- $own := dict "store" (.Values.store.url | default "/store") "kafka" $kafka "agent" (dict "scheduler" "kubernetes") }}
{{- if ne (include "gpulens.actions" .) "off" }}{{ $_ := set $own "actions" (dict "scheduler" "kubernetes") }}{{ end }}
{{- mergeOverwrite $own (deepCopy .Values.settings) | toToml }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpulens.metadata" (list . "settings") | nindent 2 }}
data:
  gpulens.toml: | {{- include "gpulens.toml" . | nindent 4 }}
