# Shards of the transformers backend. PyPI's torch brings its own CUDA libraries.
FROM python:3.14-slim
COPY constraints.txt /source/
# A layer of its own, since it is large and rarely changes.
RUN pip install --no-cache-dir --constraint /source/constraints.txt torch
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[endpoint,multilingual,s3,transformers]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532
ENTRYPOINT ["lighteval-batch"]
