#!/usr/bin/env bash
# Installs lighteval and lm-eval in an environment of their own: install_peers.sh DIR
set -euo pipefail
peers=$1
constraints=$(dirname "$0")/../constraints.txt

"${PYTHON:-python3}" -m venv "$peers"
# The peers get the torch and transformers that lighteval-batch is tested with.
# shellcheck disable=SC2046
"$peers/bin/pip" install --quiet $(grep -E '^(torch|transformers)==' "$constraints") \
    lighteval==0.13.0 lm-eval==0.4.13 'xxhash<4'

# These task modules reach for the network at import, which stops lighteval from starting offline.
for tasks in "$peers"/lib/python*/site-packages/lighteval/tasks/tasks; do
    rm -rf "$tasks"/{tiny_benchmarks*,ifeval,ifbench,mt_bench,mix_eval}
done
touch "$peers/installed"
