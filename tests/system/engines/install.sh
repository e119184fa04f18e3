#!/usr/bin/env bash
# An environment in which an engine and lighteval-batch run on a CPU: install.sh DIR vllm|sglang VERSION
# It has the makers' own wheel and the torch that it asks for, without what only a GPU needs.
set -euo pipefail
here=$(dirname "$0") dir=$1 engine=$2 version=$3
project=$here/../../..
# SGLang gets the Python of its own image, which is also the oldest that lighteval-batch supports.
declare -A pythons=([vllm]=$(<"$project/.python-version") [sglang]=3.12)
gpu_only='torch[^=v]|nvidia|cuda|nvshmem|nvtx|PyNv|flashinfer|humming|quack|sgl-|sglang-kernel|tilelang'
gpu_only+='|tokenspeed|fastsafe|instanttensor|timm|tml-|modelscope|py-spy|outlines==|kernels'

rm -rf "$dir"
micromamba create -y -q -p "$dir" -c conda-forge "python=${pythons[$engine]}"
uv_install() { "$project/.venv/bin/uv" pip install -q -p "$dir/bin/python" "$@"; }
uv_install --no-deps --only-binary :all: "$engine==$version"
site=$("$dir/bin/python" -c 'import site; print(site.getsitepackages()[0])')
sed -n '/extra ==/d; s/^Requires-Dist: //p' "$site/$engine-$version.dist-info/METADATA" |
  grep -viE "^($gpu_only)" > "$dir/requirements.txt"
uv_install -r "$dir/requirements.txt" --editable "${project}[endpoint]" hypothesis psutil pytest
install -m 644 "$here/cpu_shim.py" "$here/vllm_cpu_kernels.py" "$site"
echo 'import cpu_shim' > "$site/cpu_shim.pth"
touch "$dir/installed"
