{{- range list "driver" "shards" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "lighteval.name" $ }}-{{ . }}
  {{- include "lighteval.metadata" $ | nindent 2 }}
  annotations: {{ toJson $.Values.serviceAccount.annotations }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "lighteval.name" . }}-driver
  {{- include "lighteval.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "lighteval.name" . }}-driver
  {{- include "lighteval.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "lighteval.name" . }}-driver}
subjects:
  - {kind: ServiceAccount, name: {{ include "lighteval.name" . }}-driver, namespace: {{ .Release.Namespace | quote }}}
