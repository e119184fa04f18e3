model_parameters:
  model_name: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: main
  dtype: bfloat16
  tp_size: 1
  dp_size: 1
  context_length: 4096
  mem_fraction_static: 0.8  # like any key that is not lighteval-batch's, this goes to SGLang
  generation_parameters:
    temperature: 0
