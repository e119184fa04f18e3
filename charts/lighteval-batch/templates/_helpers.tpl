{{/* Short enough for a CronJob's name, with a suffix. */}}
{{- define "lighteval.name" -}}
{{ .Release.Name | replace "." "-" | trunc 40 | trimSuffix "-" }}
{{- end }}

{{/* A Job cannot be changed, so other values give it another name. */}}
{{- define "lighteval.revision" -}}
{{ include "lighteval.name" . }}-{{ list .Chart.Version .Values | toJson | sha256sum | trunc 8 }}
{{- end }}

{{- define "lighteval.labels" -}}
app.kubernetes.io/name: lighteval-batch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lighteval.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "lighteval.labels" . | nindent 2 }}
{{- end }}

{{/* Kubernetes expands $(NAME), and turns $$ into $. */}}
{{- define "lighteval.literal" -}}
{{ kindIs "string" . | ternary . (toJson .) | replace "$" "$$" | toJson }}
{{- end }}
