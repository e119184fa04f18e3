model_parameters:
  model_name: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: main
  dtype: bfloat16
  tensor_parallel_size: 1
  data_parallel_size: 1
  max_model_length: 4096
  gpu_memory_utilization: 0.9  # like any key that is not lighteval-batch's, this goes to vLLM
  generation_parameters:
    temperature: 0
