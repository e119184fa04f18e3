{{/*
Fails if a manifest, or any part of one, has a secret under one of the usual names. The driver
would refuse it too, but only after it was stored in a ConfigMap and in the driver's Job.
*/}}
{{- define "lighteval.refuseSecrets" -}}
{{- if kindIs "map" . }}
  {{- if and (hasKey . "value") (kindIs "string" .name) }}
    {{- include "lighteval.refuseSecret" (list .name .value) }}
  {{- end }}
  {{- range $name, $value := . }}
    {{- include "lighteval.refuseSecret" (list $name $value) }}
    {{- include "lighteval.refuseSecrets" $value }}
  {{- end }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ include "lighteval.refuseSecrets" . }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes a name and its value. The rules are those for names in config/policy/secrets.py. */}}
{{- define "lighteval.refuseSecret" -}}
{{- $name := first . }}
{{- $text := index . 1 | kindIs "string" | ternary (index . 1) "" }}
{{- $isCertain := or
  (regexMatch `(?i)^((.*(hf|hub|api|auth|access|bearer|sas|session|refresh|private)[_-]?)?token|(.*-)?authorization|.*(api[_-]?key|password|client[_-]?secret)|.*(secret|secret_access|account|storage)_key)$` $name)
  (and (regexMatch `^[A-Z0-9_]+_(TOKEN|SECRET)$` $name) (not (regexMatch `(OS|PAD|IMPLICIT)_(TOKEN|SECRET)$` $name))) }}
{{- /* These also name paths and switches, so the value decides. */}}
{{- $isLikely := or
  (regexMatch `(?i)^(.*[_-])?(secret|pass(wd|phrase)?|pwd?|pat|cred(s|entials?)|auth|cookie|dsn|connection[_-]?string)$` $name)
  (and (regexMatch `(?i).[_-]key$` $name) (not (regexMatch `(?i)cache|public|gpg|sort|partition|topology|idempotency|answer|metric` $name))) }}
{{- $isCredential := and
  (regexMatch `^\S{6,}$` $text)
  (regexMatch `\d|.{20}` $text)
  (not (regexMatch `^([/~.$]|\w+://)|\.(json|pem|key|txt)$` $text)) }}
{{- if or $isCertain (and $isLikely $isCredential) }}
  {{- fail (printf "%q holds a secret, which a ConfigMap would show. Put it in a Secret, and name that in executor.secrets." $name) }}
{{- end }}
{{- end }}
