#!/usr/bin/env bash
# Runs a command inside a new Kubernetes cluster that has S3 and this checkout's images:
# with_kubernetes.sh DIR COMMAND...
set -euo pipefail
here=$(dirname "$0") dir=$1/kubernetes
cluster() { "$here/kubernetes.sh" "$1" "$dir" "${@:2}"; }

# Nothing can be downloaded inside.
.venv/bin/hf download --quiet HuggingFaceTB/SmolLM2-135M >/dev/null
clean_up() { cluster down; rm -rf "$dir"/{s3,lib,image.tar}; } # the images are gigabytes
clean_up # after a run that was killed
trap clean_up EXIT
cluster up
for image in driver transformers; do
  cluster image "localhost/lighteval-batch-$image:test" --file "docker/$image.Dockerfile" .
done
cluster exec "$here/s3.sh" up "$dir/s3"
eval "$("$here/s3.sh" env "$dir/s3")"
cluster exec env HF_HUB_OFFLINE=1 "${@:2}"
