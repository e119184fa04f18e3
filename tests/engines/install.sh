#!/usr/bin/env bash
# An environment in which an engine and lighteval-batch run on a CPU: install.sh DIR vllm|sglang VERSION
# It has the makers' own wheel, without the requirements that only a GPU needs.
set -euo pipefail
here=$(dirname "$0") dir=$1 engine=$2 version=$3
declare -A extras=([vllm]="" [sglang]="torchvision==0.28.0 triton==3.9.0")
gpu_only='torch|nvidia|cuda|nvshmem|nvtx|PyNv|flashinfer|humming|quack|sgl-|sglang-kernel|tilelang'
gpu_only+='|tokenspeed|fastsafe|instanttensor|timm|tml-|modelscope|py-spy|outlines==|kernels'

"${PYTHON:-python3}" -m venv "$dir"
"$dir/bin/pip" install -q --no-compile torch==2.13.0 uv
uv_install() { "$dir/bin/uv" pip install -q -p "$dir/bin/python" "$@"; }
uv_install --no-deps --only-binary :all: "$engine==$version"
site=$("$dir/bin/python" -c 'import site; print(site.getsitepackages()[0])')
sed -n '/extra ==/d; s/^Requires-Dist: //p' "$site/$engine-$version.dist-info/METADATA" |
  grep -viE "^($gpu_only)" > "$dir/requirements.txt"
# shellcheck disable=SC2086
uv_install -r "$dir/requirements.txt" torch==2.13.0 ${extras[$engine]} \
  --editable "$here/../..[endpoint]" hypothesis psutil pytest
install -m 644 "$here/cpu_shim.py" "$here/vllm_cpu_kernels.py" "$site"
echo 'import cpu_shim' > "$site/cpu_shim.pth"
touch "$dir/installed"
