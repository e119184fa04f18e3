#!/usr/bin/env bash
# Runs a command beside a new Slurm cluster: with_slurm.sh DIR COMMAND...
set -euo pipefail
here=$(dirname "$0") dir=$1
mkdir -p "$dir"
[[ -x $dir/apptainer/bin/apptainer ]] || micromamba create -y -q -p "$dir/apptainer" -c conda-forge apptainer >&2
state=$(mktemp -d "$dir/slurm.XXXX")
trap '"$here/slurm.sh" down "$state"; rm -rf "$state"' EXIT
"$here/slurm.sh" up "$state"
eval "$("$here/slurm.sh" env "$state")"
PATH=$PATH:$dir/apptainer/bin "${@:2}"
