#!/usr/bin/env bash
# Runs a command beside a new S3 server: with_s3.sh DIR COMMAND...
set -euo pipefail
here=$(dirname "$0") dir=$1/s3
clean_up() { "$here/s3.sh" down "$dir"; rm -rf "$dir/data"; }
clean_up # after a run that was killed
trap clean_up EXIT
"$here/s3.sh" up "$dir"
eval "$("$here/s3.sh" env "$dir")"
"${@:2}"
