# Plans, drives and merges, and runs shards of the endpoint backend. It has no torch.
FROM python:3.14-slim
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[endpoint,multilingual,s3]"
# The bridges, such as lm-eval. Without the constraints, since lighteval pins other versions.
ARG EXTRAS
RUN test -z "$EXTRAS" || pip install --no-cache-dir "/source[endpoint,multilingual,s3,$EXTRAS]"
USER 65532
ENTRYPOINT ["lighteval-batch"]
