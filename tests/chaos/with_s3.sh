#!/usr/bin/env bash
# Runs a command with a real S3 server on loopback:  with_s3.sh DIR COMMAND...
set -euo pipefail
s3=$(dirname "$0")/../clusters/s3.sh dir=$1/chaos-s3
shift

"$s3" up "$dir"
trap '"$s3" down "$dir"; rm -rf "$dir/data"' EXIT
eval "$("$s3" env "$dir")"
"$@"
