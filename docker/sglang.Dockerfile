# Shards on SGLang's own image. No constraints: the engine pins torch and transformers itself.
ARG BASE=lmsysorg/sglang:v1.0.1
FROM ${BASE}
COPY . /source
RUN python3 -m pip install --no-cache-dir "/source[multilingual,s3]"
USER 65532
ENTRYPOINT ["lighteval-batch"]
