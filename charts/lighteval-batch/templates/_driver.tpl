{{- define "lighteval.driver" -}}
{{- $manifest := required "Give the manifest: --set-file manifest=eval.yaml" .Values.manifest | fromYaml }}
{{- if $manifest.Error }}{{ fail (printf "The manifest is not valid YAML: %s" $manifest.Error) }}{{ end }}
{{- include "lighteval.refuseSecrets" $manifest }}
{{- $executor := $manifest.executor | default dict }}
{{- $arguments := list (.Values.watch.enabled | ternary "watch" "run") "/manifest/manifest.yaml" "--set=executor.kind=kubernetes" (printf "--set=executor.namespace=%s" .Release.Namespace) }}
{{- if not $manifest.name }}{{ $arguments = append $arguments (printf "--set=name=%s" .Release.Name) }}{{ end }}
{{- if not $executor.image }}{{ $arguments = append $arguments (printf "--set=executor.image=%s" .Values.image) }}{{ end }}
{{- if not $executor.service_account }}{{ $arguments = append $arguments (printf "--set=executor.service_account=%s-shards" (include "lighteval.name" .)) }}{{ end }}
{{- with .Values.watch }}{{ if .enabled }}
{{- $arguments = append $arguments (printf "--every=%d" (int64 .every)) }}
{{- if not (kindIs "invalid" .untilIdle) }}{{ $arguments = append $arguments (printf "--until-idle=%d" (int64 .untilIdle)) }}{{ end }}
{{- end }}{{ end }}
{{- $hasScratch := false }}
{{- range $executor.volumes }}{{ if eq .name "scratch" }}{{ $hasScratch = true }}{{ end }}{{ end -}}
backoffLimit: {{ .Values.retries }}
{{- with .Values.deadlineSeconds }}
activeDeadlineSeconds: {{ int64 . }}
{{- end }}
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget}]
    # Bad input, shards that have used up their retries, and a failed gate.
    - action: FailJob
      onExitCodes: {operator: In, values: [2, 3, 4]}
template:
  metadata:
    labels: {{- include "lighteval.labels" . | nindent 6 }}
  spec:
    restartPolicy: Never
    enableServiceLinks: false
    serviceAccountName: {{ include "lighteval.name" . }}-driver
    securityContext: {{ merge (deepCopy .Values.podSecurityContext) (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) | toJson }}
    nodeSelector: {{ toJson .Values.nodeSelector }}
    tolerations: {{ toJson .Values.tolerations }}
    {{- with $executor.pull_secrets }}
    imagePullSecrets:
      {{- range kindIs "string" . | ternary (list .) . }}
      - name: {{ toJson . }}
      {{- end }}
    {{- end }}
    containers:
      - name: main
        image: {{ toJson .Values.driverImage }}
        command: [python3, -P, -m, lighteval_batch]
        args:
          {{- range $arguments }}
          - {{ include "lighteval.literal" . }}
          {{- end }}
        env:
          - name: LIGHTEVAL_BATCH_DRIVER
            valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
          - name: LIGHTEVAL_BATCH_DRIVER_UID
            valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}
          {{- range $name, $value := merge (deepCopy ($executor.env | default dict)) (dict "HOME" "/scratch" "TMPDIR" "/scratch" "USER" "evaluator") }}
          - name: {{ toJson $name }}
            value: {{ include "lighteval.literal" $value }}
          {{- end }}
        {{- with $executor.secrets }}
        envFrom:
          {{- range kindIs "string" . | ternary (list .) . }}
          - secretRef: {name: {{ toJson . }}}
          {{- end }}
        {{- end }}
        resources: {{ toJson .Values.resources }}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: manifest, mountPath: /manifest}
          - {name: scratch, mountPath: /scratch}
          {{- range $executor.volume_mounts }}
          - {{ toJson . }}
          {{- end }}
    volumes:
      - name: manifest
        configMap: {name: {{ include "lighteval.revision" . }}}
      {{- if not $hasScratch }}
      - {name: scratch, emptyDir: {}}
      {{- end }}
      {{- range $executor.volumes }}
      - {{ toJson . }}
      {{- end }}
{{- end }}
