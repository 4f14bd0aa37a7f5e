{{/* Its node's pods, the workloads that own them, and which GPU a DRA device is. */}}
{{- define "gpulens.agentRules" -}}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
- {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
{{- end }}

{{- if .Values.agent.enabled }}
{{- $this := list . "agent" }}
{{- $agent := .Values.agent }}
{{- $podResources := print (trimSuffix "/" $agent.kubeletDir) "/pod-resources" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpulens.metadata" $this | nindent 2 }}
automountServiceAccountToken: false
---
{{ include "gpulens.rights" (list . "agent" (include "gpulens.agentRules" .)) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "gpulens.metadata" $this | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "gpulens.selector" $this | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata: {{- include "gpulens.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "gpulens.podSpec" $this | nindent 6 }}
      {{- with $agent.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      automountServiceAccountToken: true
      hostPID: true  # the driver names processes by the host's pids
      hostNetwork: true  # for the counters of the node's own interfaces
      dnsPolicy: ClusterFirstWithHostNet
      securityContext:
        runAsUser: 0  # the kubelet's socket is root's
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: {{ quote .Values.agentImage }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - agent
            - --config=/etc/gpulens/gpulens.toml
            - --metrics={{ $agent.metricsHost }}:{{ $agent.metricsPort }}
          env:
            - name: GPULENS_AGENT__NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- if $agent.privileged }}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            {{- end }}
            {{- include "gpulens.env" $this | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ $agent.metricsPort }}}
          {{- include "gpulens.probes" (dict "httpGet" (dict "host" "127.0.0.1" "path" "/healthz" "port" "metrics")) | indent 10 }}
          resources: {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            {{- if $agent.privileged }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "gpulens.locked" . | nindent 12 }}
            {{- end }}
          volumeMounts:
            {{- include "gpulens.volumeMounts" $this | nindent 12 }}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            {{- /* The folder, since the kubelet makes a new socket at each start. */}}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: spool, mountPath: /var/lib/gpulens}
      volumes:
        {{- include "gpulens.volumes" $this | nindent 8 }}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pod-resources
          hostPath: {path: {{ quote $podResources }}, type: Directory}
        {{- /* On the node, so that unsent samples outlive the pod. */}}
        - name: spool
          hostPath: {path: /var/lib/gpulens, type: DirectoryOrCreate}
{{- end }}
