{{/* Refusals that the schema could only word badly, or by quoting the secret. */}}
{{- define "gpulens.checks" -}}
{{- $settings := .Values.settings }}
{{- if dig "kafka" "sasl_password" "" $settings }}
{{- fail "settings.kafka.sasl_password would go into a ConfigMap. Name a Secret in kafka.loginSecret." }}
{{- end }}
{{- if dig "alerts" "webhook" "" $settings }}
{{- fail "settings.alerts.webhook would go into a ConfigMap. Name a Secret in alerts.webhookSecret." }}
{{- end }}
{{- range $receiver := dig "alerts" "receivers" list $settings }}
{{- range $key, $value := pick $receiver "url" "secret" }}
{{- /* These two services keep their key out of the URL. */}}
{{- $public := and (eq $key "url") (has $receiver.type (list "alertmanager" "pagerduty")) (not (regexMatch "[@?]" (toString $value))) }}
{{- if not (or $public (regexMatch "^(env|file):" (toString $value))) }}
{{- fail (printf "The %s of receiver %v would go into a ConfigMap. List a Secret in alerts.secrets, and write file:/secrets/NAME/KEY." $key $receiver.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $key, $value := pick (dig "dashboard" dict $settings) "oidc_client_secret" "proxy_secret" }}
{{- if not (regexMatch "^(env|file):" (toString $value)) }}
{{- fail (printf "settings.dashboard.%s would go into a ConfigMap. List a Secret in dashboard.secrets, and write file:/secrets/NAME/KEY." $key) }}
{{- end }}
{{- end }}
{{- if and (or .Values.kafka.loginSecret .Values.kafka.agentLoginSecret) (not (dig "kafka" "sasl_mechanism" "" $settings)) }}
{{- fail "A Kafka login needs settings.kafka.sasl_mechanism, such as SCRAM-SHA-512." }}
{{- end }}
{{- if hasKey $settings "store" }}
{{- fail "settings.store is the chart's to set. Choose the volume or the url under store." }}
{{- end }}
{{- end }}
