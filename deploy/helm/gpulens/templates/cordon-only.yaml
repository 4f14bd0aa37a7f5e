{{/* A CEL test that two maps agree but for some keys. Takes (list NEW OLD KEYS). */}}
{{- define "gpulens.sameBut" -}}
{{- $new := index . 0 }}{{ $old := index . 1 -}}
[{{ $new }}, {{ $old }}].all(side, side.all(key, key in {{ last . | toJson }} || (key in {{ $new }} && key in {{ $old }} && {{ $new }}[key] == {{ $old }}[key])))
{{- end }}

{{- /* RBAC's `patch` would also allow any label, or a taint that evicts every pod. This leaves the cordon. */}}
{{- if and (include "gpulens.alerting" .) (eq (include "gpulens.actions" .) "on") (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $this := list . "alerts" }}
{{- $name := print (include "gpulens.name" $this) "." .Release.Namespace -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "gpulens.labels" $this | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: is-gpulens
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpulens.name" $this }}"
  variables:
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    {{- range list
      (list "dyn(object.spec)" "dyn(oldObject.spec)" (list "unschedulable"))
      (list "dyn(object.metadata)" "dyn(oldObject.metadata)" (list "annotations" "managedFields"))
      (list "variables.annotations" "variables.oldAnnotations" (list "gpulens/cordon"))
    }}
    - expression: {{ include "gpulens.sameBut" . | quote }}
      message: gpulens may only cordon and uncordon a node.
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "gpulens.labels" $this | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
