# yaml-language-server: $schema=../schema/manifest.json
models:
  - model_args: model_name=HuggingFaceTB/SmolLM2-135M-Instruct
tasks:
  - capitals|2
  - everyday|0
  - sums|2
  - stories|0
custom_tasks: [tasks/]
output_dir: ../outputs
