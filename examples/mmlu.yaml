# yaml-language-server: $schema=../schema/manifest.json
# All 57 subjects, by generated letter and by log-likelihood. Each shard takes one GPU.
models:
  - model_args: model_name=HuggingFaceTB/SmolLM2-135M
tasks: [mmlu|5, mmlu_mcf|5]
shards: 2
output_dir: ../outputs
