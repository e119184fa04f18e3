# Plans, drives and merges. It has no torch.
FROM python:3.11-slim
ARG PIP_FIND_LINKS
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[s3]"
USER 65532
ENTRYPOINT ["lighteval-batch"]
