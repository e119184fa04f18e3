MANIFEST ?= examples/quickstart.yaml
PYTHON ?=
DATASETS_DIR ?= ../shared/data/hub
PEERS ?= .peers
GPU_KIT ?= .kit
CLUSTERS ?= /var/tmp/lighteval-batch-clusters
ENGINES ?= /var/tmp/lighteval-batch-engines
ENGINE_VERSIONS ?= vllm-0.36.0 sglang-1.0.1
SCHEDULES ?= 200
BUILDER ?= docker
IMAGES ?= driver transformers
TAG ?= 0.1.0
BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
PRINT_IF_SUPPORTED := import sys; sys.exit(sys.version_info < (3, 12) or print(sys.executable))
# The extras whose versions constraints.txt holds. The engines and the bridges need other versions.
LOCKED_EXTRAS := transformers,endpoint,multilingual,s3,tensorboard,mlflow,wandb
INSTALLER := $(BIN)/uv pip install --quiet --python $(BIN)/python
INSTALL := $(INSTALLER) --constraint constraints.txt
PYTEST_ON_ALL_CORES := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

# uv compiles no bytecode, so Python must keep it, or every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install eval test test-slow test-install test-browser test-parity test-bridges test-chaos test-slurm test-kubernetes test-engines test-gpu gpu-kit images lint bench lock schema

install: .venv/installed

# An .venv whose Python is supported is kept. A name is first tried outside this folder, since here
# pyenv offers only the Python of .python-version.
.venv/created:
	@set -e; \
	if ! $(BIN)/python -c '$(PRINT_IF_SUPPORTED)' >/dev/null 2>&1; then \
		for name in $(or $(PYTHON),python$(PYTHON_VERSION) python3); do \
			ask() { "$$name" -c '$(PRINT_IF_SUPPORTED)' 2>/dev/null; }; \
			python=$$( (cd .. && ask) || ask) && break; \
		done || { echo "lighteval-batch needs Python 3.12 or newer, which $$name is not." \
			"Name one with PYTHON=." >&2; exit 1; }; \
		test ! -d .venv || echo "Replacing .venv, which has no Python 3.12 or newer." >&2; \
		"$$python" -m venv --clear .venv; \
	fi
	@test -x $(BIN)/pip || $(BIN)/python -m ensurepip --default-pip >/dev/null
	@$(BIN)/pip install -qq --disable-pip-version-check --constraint constraints.txt uv
	@touch $@

# The package alone. `make eval` adds the extras that a manifest needs, and lists them in .venv/extras.
.venv/runnable: pyproject.toml constraints.txt | .venv/created
	@$(INSTALL) --editable .
	@: > .venv/extras
	@touch $@

.venv/installed: .venv/runnable
	$(INSTALL) --editable '.[$(LOCKED_EXTRAS),dev]'
	echo $(LOCKED_EXTRAS) > .venv/extras
	touch $@

$(PEERS)/installed: benchmarks/install_peers.sh pyproject.toml constraints.txt | .venv/created
	benchmarks/install_peers.sh $(PEERS)

# Through the environment, so that the shell reads no part of the path as a command.
eval: export MANIFEST_PATH := $(value MANIFEST)
eval: .venv/runnable
	@INSTALLER='$(INSTALLER)' LOCKED_EXTRAS=$(LOCKED_EXTRAS) \
		$(BIN)/python -P scripts/eval.py run "$$MANIFEST_PATH" $(ARGS)

test: install
	$(PYTEST_ON_ALL_CORES) $(ARGS)

test-slow: install
	$(PYTEST_ON_ALL_CORES) -m 'slow and not (vllm or sglang)' $(ARGS)

test-install: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m install --numprocesses=2 --dist=loadgroup tests/system/test_install.py $(ARGS)

test-browser: install
	$(BIN)/pytest -m browser tests/analysis/test_report_browser.py $(ARGS)

test-parity: install $(PEERS)/installed
	PEERS=$(PEERS) $(BIN)/pytest -m parity $(ARGS)

# In the peers' environment, with a lighteval from which no module was removed. Its math-verify is
# older, so the built-in maths metrics are tested there too.
test-bridges: MATHS_TESTS = $(addprefix tests/metrics/test_,final_answers.py reply_styles.py extraction.py sampling.py)
test-bridges: $(PEERS)/installed
	PYTHONPATH=$(abspath $(PEERS))/aside OMP_NUM_THREADS=1 \
		$(PEERS)/bin/pytest -m 'not parity' --numprocesses=2 --dist=loadgroup \
		tests/tasks/test_bridge_*.py $(MATHS_TESTS) $(ARGS)

test-chaos: install
	CHAOS_SCHEDULES=$(SCHEDULES) OMP_NUM_THREADS=1 tests/system/clusters/with_s3.sh $(CLUSTERS) \
		$(BIN)/pytest -m chaos --numprocesses=4 --dist=worksteal tests/system/chaos $(ARGS)

test-slurm: install
	tests/system/clusters/with_slurm.sh $(CLUSTERS) $(BIN)/pytest -m 'slurm and not (vllm or sglang)' $(ARGS)

test-kubernetes: install
	tests/system/clusters/with_kubernetes.sh $(CLUSTERS) $(BIN)/pytest -m kubernetes $(ARGS)

$(ENGINES)/%/installed: $(wildcard tests/system/engines/*.*) pyproject.toml | .venv/created
	tests/system/engines/install.sh $(@D) $(subst -, ,$*)

# The engines cannot share an environment. Their suites run side by side, a core each.
test-engines:
	tests/system/clusters/with_slurm.sh $(CLUSTERS) $(MAKE) --jobs=2 --output-sync \
		$(addprefix test-engine-,$(ENGINE_VERSIONS))

.PRECIOUS: $(ENGINES)/%/installed
test-engine-%: $(ENGINES)/%/installed
	$(<D)/bin/pytest -m $(firstword $(subst -, ,$*)) $(ARGS) \
		tests/backends/test_conformance.py tests/backends/test_swaps.py \
		tests/system/test_engine_runs.py tests/system/test_reference.py

# It installs nothing: the Python is .venv's or else the machine's with whatever `make gpu-kit` left.
test-gpu: GPU_PYTHON = $(or $(PYTHON),$(wildcard $(BIN)/python),python3)
test-gpu: export PYTHONPATH = $(if $(filter $(BIN)/python,$(GPU_PYTHON)),,$(GPU_KIT))
test-gpu: export HF_HUB_OFFLINE := 1
test-gpu:
	@$(GPU_PYTHON) -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "torch sees no GPU.")'
	OMP_NUM_THREADS=1 $(GPU_PYTHON) -m pytest --quiet --numprocesses=8 -m 'not every_architecture' \
		tests/backends/test_transformers.py tests/backends/test_architectures.py
	$(GPU_PYTHON) -m benchmarks.gpu $(ARGS)

# What an image with torch, transformers and pytest still lacks, to travel with a copy of this tree.
gpu-kit: KIT_INSTALL = $(BIN)/uv pip install --quiet --target $(GPU_KIT) --python-version 3.12 \
	--python-platform x86_64-manylinux_2_28 --only-binary :all: --constraint constraints.txt
gpu-kit: | .venv/created
	$(KIT_INSTALL) dill more-itertools pebble platformdirs pydantic tenacity
	$(KIT_INSTALL) --no-deps lm-eval==0.4.13
	rm -rf $(GPU_KIT)/lm_eval/tasks

images: $(addprefix image-,$(IMAGES))

image-%:
	$(BUILDER) build --file docker/$*.Dockerfile $(if $(EXTRAS),--build-arg EXTRAS=$(EXTRAS)) \
		--tag $(REGISTRY)lighteval-batch-$*:$(TAG) .

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install $(PEERS)/installed
	$(INSTALL) --editable '.[bench]'
	tests/system/clusters/with_s3.sh $(CLUSTERS) $(BIN)/python -m benchmarks.run \
		--datasets-dir $(DATASETS_DIR) --peers $(PEERS) \
		$(if $(WORKLOAD),--parts model_time --workloads $(WORKLOAD)) $(ARGS)

# The latest release of each library that the others allow.
lock: | .venv/created
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --upgrade --no-annotate --no-header \
		--extra $(LOCKED_EXTRAS),dev,bench --output-file constraints.txt pyproject.toml

schema: install
	$(BIN)/lighteval-batch schema > schema/manifest.json
	$(BIN)/python schema/reference.py < schema/manifest.json > docs/reference.md
