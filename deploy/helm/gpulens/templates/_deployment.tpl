{{/*
A part other than the agent, with its service account. Takes a dict of:
  root, part   the chart's context and the part's name
  api          whether it talks to the API server
  store        "write", "read" or none
  args, port, probe, env   where they differ from those of a process that serves /healthz
*/}}
{{- define "gpulens.deployment" -}}
{{- $this := list .root .part }}
{{- $values := .root.Values }}
{{- $own := get $values .part }}
{{- $volume := ternary "" .store (not (not $values.store.url)) }}
{{- $affinity := deepCopy ($own.affinity | default dict) }}
{{- if and $volume (eq $values.store.accessMode "ReadWriteOnce") }}
{{- $users := dict "matchLabels" (dict "gpulens/store" (include "gpulens.prefix" .root)) }}
{{- $together := dict "labelSelector" $users "topologyKey" "kubernetes.io/hostname" }}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := append (dig "podAffinity" $key list $affinity) $together }}
{{- $affinity = mergeOverwrite $affinity (dict "podAffinity" (dict $key $terms)) }}
{{- end }}
{{- $metadata := include "gpulens.podMetadata" $this | fromYaml }}
{{- if .store }}{{ $_ := set $metadata.labels "gpulens/store" (include "gpulens.prefix" .root) }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpulens.metadata" $this | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gpulens.metadata" $this | nindent 2 }}
spec:
  replicas: {{ dig "replicas" 1 $own }}
  strategy:
    type: Recreate  # an older process refuses state that a newer one has saved
  selector:
    matchLabels: {{- include "gpulens.selector" $this | nindent 6 }}
  template:
    metadata: {{- toYaml $metadata | nindent 6 }}
    spec:
      {{- include "gpulens.podSpec" $this | nindent 6 }}
      automountServiceAccountToken: {{ not (not .api) }}
      terminationGracePeriodSeconds: 60
      {{- with $affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext: {{- toYaml $values.podSecurityContext | nindent 8 }}
      containers:
        - name: {{ .part }}
          image: {{ quote $values.image }}
          imagePullPolicy: {{ $values.imagePullPolicy }}
          args: {{ concat (list .part "--config=/etc/gpulens/gpulens.toml") (.args | default (list "--metrics=0.0.0.0:9410")) | toJson }}
          env:
            {{- include "gpulens.env" $this | nindent 12 }}
            {{- with .env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- if and .store $values.store.s3Secret }}
          envFrom: [{secretRef: {name: {{ quote $values.store.s3Secret }}}}]
          {{- end }}
          ports:
            - {{ .port | default (dict "name" "metrics" "containerPort" 9410) | toJson }}
          {{- include "gpulens.probes" (.probe | default (dict "httpGet" (dict "path" "/healthz" "port" "metrics"))) | indent 10 }}
          resources: {{- toYaml $own.resources | nindent 12 }}
          securityContext: {{- include "gpulens.locked" . | nindent 12 }}
          volumeMounts:
            {{- include "gpulens.volumeMounts" $this | nindent 12 }}
            {{- with $volume }}
            - {name: store, mountPath: /store, readOnly: {{ eq . "read" }}}
            {{- end }}
      volumes:
        {{- include "gpulens.volumes" $this | nindent 8 }}
        {{- if $volume }}
        - name: store
          persistentVolumeClaim:
            claimName: {{ $values.store.existingClaim | default (include "gpulens.name" (list .root "store")) | quote }}
        {{- end }}
{{- end }}

{{/* Rights over the whole cluster for one part. Takes (list $ PART RULES), with RULES as YAML. */}}
{{- define "gpulens.rights" -}}
{{- $this := initial . }}
{{- /* Roles have no namespace, and two releases must not share one. */}}
{{- $role := print (include "gpulens.name" $this) ":" (first .).Release.Namespace -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels: {{- include "gpulens.labels" $this | nindent 4 }}
rules: {{- last . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels: {{- include "gpulens.labels" $this | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpulens.name" $this }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}
