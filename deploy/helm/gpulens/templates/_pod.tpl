{{/* What every part's pod has. These take (list $ PART). */}}

{{- define "gpulens.podMetadata" -}}
{{- $own := get (first .).Values (last .) -}}
labels:
  {{- include "gpulens.labels" . | nindent 2 }}
  {{- with $own.podLabels }}{{ toYaml . | nindent 2 }}{{ end }}
annotations:
  {{- /* Settings are read at the start, so a change must replace the pods. */}}
  checksum/settings: {{ include "gpulens.toml" (first .) | sha256sum | quote }}
  {{- with $own.podAnnotations }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "gpulens.podSpec" -}}
serviceAccountName: {{ include "gpulens.name" . }}
enableServiceLinks: false
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key, $value := pick (get (first .).Values (last .)) "nodeSelector" "tolerations" "priorityClassName" "runtimeClassName" }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gpulens.env" -}}
{{- $kafka := (first .).Values.kafka }}
{{- $login := get (dict "pipeline" $kafka.loginSecret "agent" (or $kafka.agentLoginSecret $kafka.loginSecret) "poller" (or $kafka.agentLoginSecret $kafka.loginSecret)) (last .) -}}
- {name: HOME, value: /tmp}
{{- with $login }}
- name: GPULENS_KAFKA__SASL_USERNAME
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: username}}
- name: GPULENS_KAFKA__SASL_PASSWORD
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}
{{- end }}
{{- with (get (first .).Values (last .)).env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The Secrets that a part mounts, as a YAML map from volume to name. */}}
{{- define "gpulens.secrets" -}}
{{- $values := (first .).Values }}
{{- $names := list }}
{{- if has (last .) (list "agent" "poller" "pipeline") }}
{{- $names = list $values.kafka.caSecret $values.kafka.clientSecret }}
{{- else }}
{{- $names = (get $values (last .)).secrets }}
{{- end }}
{{- range $index, $name := $names | compact | uniq }}
secret-{{ $index }}: {{ quote $name }}
{{- end }}
{{- end }}

{{- define "gpulens.volumeMounts" -}}
- {name: settings, mountPath: /etc/gpulens, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- range $volume, $name := include "gpulens.secrets" . | fromYaml }}
- {name: {{ $volume }}, mountPath: /secrets/{{ $name }}, readOnly: true}
{{- end }}
{{- with (get (first .).Values (last .)).volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "gpulens.volumes" -}}
- name: settings
  configMap: {name: {{ include "gpulens.name" (list (first .) "settings") }}}
- name: tmp
  emptyDir: {}
{{- range $volume, $name := include "gpulens.secrets" . | fromYaml }}
- name: {{ $volume }}
  secret: {secretName: {{ quote $name }}, defaultMode: 288}  # 0440
{{- end }}
{{- with (get (first .).Values (last .)).volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes a probe's action. /healthz ignores the broker and the store, so their failure restarts nothing. */}}
{{- define "gpulens.probes" -}}
{{- range $probe, $timing := dict "startupProbe" (list 5 60) "readinessProbe" (list 30 2) "livenessProbe" (list 30 4) }}
{{ $probe }}:
  {{- toYaml $ | nindent 2 }}
  periodSeconds: {{ first $timing }}
  failureThreshold: {{ last $timing }}
  timeoutSeconds: 10
{{- end }}
{{- end }}

{{- define "gpulens.locked" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}
