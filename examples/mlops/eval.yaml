models:
  - model_args:
      model_name: openai-community/gpt2
tasks: [arc:easy|0, winogrande|0]
max_samples: 200
baseline:
  results: baseline
  tolerance: 0.01
