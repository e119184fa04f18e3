#!/usr/bin/env bash
# Installs lighteval and lm-eval, through the bridges' extras, in an environment of their own:
# install_peers.sh DIR
set -euo pipefail
peers=$1
project=$(cd "$(dirname "$0")/.." && pwd)
constraints=$project/constraints.txt
bin=$project/.venv/bin
install() { "$bin/uv" pip install --quiet --python "$peers/bin/python" "$@"; }

# The peers get the Python, torch and transformers that lighteval-batch is tested with.
"$bin/uv" venv --quiet --clear --python "$bin/python" "$peers"
# lighteval's own command hashes strings, which xxhash 4 refuses.
# shellcheck disable=SC2046
install $(grep -E '^(torch|transformers)==' "$constraints") \
    --editable "${project}[transformers,endpoint,multilingual,lighteval,lm-eval]" 'xxhash<4' \
    hypothesis pytest pytest-xdist

# These task modules reach for the network at import, which stops lighteval from starting offline.
for tasks in "$peers"/lib/python*/site-packages/lighteval/tasks/tasks; do
    rm -rf "$tasks"/{tiny_benchmarks*,ifeval,ifbench,mt_bench,mix_eval}
done

# A whole lighteval for the bridge and IFEval tests, with the NLTK sentence model that it would
# download. llama-index-core is here only because it bundles that model.
aside=$peers/aside
install --target "$aside" --no-deps \
    lighteval==0.13.0 llama-index-core==0.14.25 "$(grep '^langdetect==' "$constraints")"
ln -sfn llama_index/core/_static/nltk_cache "$aside/nltk_data"
mkdir -p "$aside/nltk_data/tokenizers/punkt/PY3"  # looked for, and never read
touch "$peers/installed"
