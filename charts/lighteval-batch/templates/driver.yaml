apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lighteval.revision" . }}
  {{- include "lighteval.metadata" . | nindent 2 }}
immutable: true
binaryData:
  manifest.yaml: {{ b64enc .Values.manifest | quote }}
  {{- range $name, $content := .Values.files }}
  {{ quote $name }}: {{ b64enc $content | quote }}
  {{- end }}
---
apiVersion: batch/v1
{{- if .Values.schedule }}
kind: CronJob
metadata:
  name: {{ include "lighteval.name" . }}
  {{- include "lighteval.metadata" . | nindent 2 }}
spec:
  schedule: {{ toJson .Values.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec: {{- include "lighteval.driver" . | nindent 6 }}
{{- else }}
kind: Job
metadata:
  name: {{ include "lighteval.revision" . }}
  {{- include "lighteval.metadata" . | nindent 2 }}
spec: {{- include "lighteval.driver" . | nindent 2 }}
{{- end }}
