apiVersion: batch/v1
kind: Job
metadata:
  name: kubernetes-qwen-qwen3-8b-1753cfc998
  labels:
    app.kubernetes.io/name: lighteval-batch
    kueue.x-k8s.io/queue-name: evals
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
    - action: Ignore
      onPodConditions:
      - type: DisruptionTarget
    - action: FailIndex
      onExitCodes:
        operator: In
        values:
        - 2
  ttlSecondsAfterFinished: 86400
  activeDeadlineSeconds: 21600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lighteval-batch
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: main
        image: lighteval-batch-transformers:0.1.0
        command:
        - python3
        - -P
        - -m
        - lighteval_batch
        args:
        - work
        - s3://evals/out/runs/RUN_ID_0/attempts/DATE
        - --digest=DIGEST
        - --shards=8
        env:
        - name: HOME
          value: /scratch
        - name: TMPDIR
          value: /scratch
        - name: USER
          value: evaluator
        envFrom:
        - secretRef:
            name: evals-credentials
        volumeMounts:
        - name: scratch
          mountPath: /scratch
        - name: shm
          mountPath: /dev/shm
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        resources:
          limits:
            nvidia.com/gpu: '4'
            memory: 128Gi
          requests:
            cpu: '16'
            memory: 128Gi
      volumes:
      - name: scratch
        emptyDir: {}
      - name: shm
        emptyDir:
          medium: Memory
          sizeLimit: 16Gi
      automountServiceAccountToken: false
      tolerations:
      - key: nvidia.com/gpu
        operator: Exists

