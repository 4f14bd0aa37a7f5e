{{/* A kind that the cluster lacks still needs its rule: the server says "forbidden" before "not found". */}}
{{- define "gpulens.pollerRules" -}}
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
- {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [list, watch]}
- {apiGroups: [ray.io], resources: [rayclusters], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [list, watch]}
{{- end }}

{{- if .Values.poller.enabled -}}
{{ include "gpulens.deployment" (dict "root" . "part" "poller" "api" true) }}
---
{{ include "gpulens.rights" (list . "poller" (include "gpulens.pollerRules" .)) }}
{{- end }}
