# yaml-language-server: $schema=../schema/manifest.json
# Real benchmarks from the Hub. To read them from a mirror: ARGS="--set datasets_dir=/data/hub"
models:
  - model_args: transformers_model_config.yaml
tasks:
  - arc:challenge|25
  - arc:easy|0
  - gsm8k|5
  - hellaswag_cf|0
  - winogrande|5
  - {task: wikitext|0, max_samples: 2}
max_samples: 20  # remove both limits for numbers to publish
output_dir: ../outputs
