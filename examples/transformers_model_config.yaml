model_parameters:
  model_name: HuggingFaceTB/SmolLM2-135M
  revision: main
  dtype: float32
  generation_parameters:
    temperature: 0
