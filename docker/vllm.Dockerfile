# Shards on vLLM's own image. No constraints: the engine pins torch and transformers itself.
ARG BASE=vllm/vllm-openai:v0.36.0
FROM ${BASE}
COPY . /source
RUN python3 -m pip install --no-cache-dir "/source[multilingual,s3]"
USER 65532
ENTRYPOINT ["lighteval-batch"]
