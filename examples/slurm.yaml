# yaml-language-server: $schema=../schema/manifest.json
# Put in your cluster's partitions, GPU type and paths.
# The jobs are offline: put HF_HOME on a shared disk, and run `prefetch` first.
models:
  - model_args: model_name=Qwen/Qwen3-8B,dtype=bfloat16,tp_size=2,dp_size=2
tasks: [mmlu_mcf|5, gsm8k|5]
output_dir: /shared/evals/out
cache_dir: /shared/evals/cache
shards: 8
executor:
  kind: slurm
  partition: gpu
  time: "2:30:00"
  cpus: 16
  memory: 128G
  gpu_type: h100
  gpus_per_node: 8
  max_running: 4
  python: /shared/evals/venv/bin/python
  log_dir: /shared/evals/logs
  setup: [export HF_HUB_OFFLINE=1]
  merge: {partition: cpu, time: 30, memory: 8G}
