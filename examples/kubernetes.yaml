# yaml-language-server: $schema=../schema/manifest.json
# Put in your bucket, images and Secret, and leave out `queue` without Kueue: docs/kubernetes.md
models:
  - model_args: model_name=Qwen/Qwen3-8B,dtype=bfloat16,tp_size=2,dp_size=2
tasks: [mmlu_mcf|5, gsm8k|5]
output_dir: s3://evals/out
cache_dir: s3://evals/cache
shards: 8
executor:
  kind: kubernetes
  image: lighteval-batch-transformers:0.1.0
  driver_image: lighteval-batch-driver:0.1.0
  secrets: [evals-credentials]
  cpus: "16"
  memory: 128Gi
  queue: evals
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  deadline: "6:00:00"
