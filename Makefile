PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo generated test test-all test-exhaustive test-oldest test-newest test-frameworks test-frameworks-oldest test-frameworks-newest lint bench sanitize gpu-check clean

demo: generated
	$(BIN)/python -m examples.demo

generated: $(VENV)/.has-core
	$(BIN)/opkiln build specs -o generated

PYTEST = $(BIN)/python -m pytest -n 2 --dist loadgroup $(PYTEST_FLAGS)

test: $(VENV)/.has-test
	$(PYTEST)

# Also with torch and JAX, which take gigabytes.
test-all: $(VENV)/.has-frameworks
	$(PYTEST)

# The library optimised, in all its dtypes and on OpenCL; all its gradients, and ResNet-18.
test-exhaustive: $(VENV)/.has-frameworks
	$(PYTEST) -m exhaustive

# A smoke test at each end of the ranges in pyproject.toml. The other tests run on torch's oldest version.
export SMOKE_EXTRAS := dask,jax,onnx
test-oldest: SMOKE_PYTHON = python=$(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
test-oldest test-frameworks-oldest: RESOLUTION = lowest-direct
test-newest: SMOKE_PYTHON = python
test-newest test-frameworks-newest: RESOLUTION = highest
test-newest: SMOKE_FLAGS = -k "not oldest"
test-oldest test-newest: test-%: $(VENV)/.has-versions
	rm -rf $(VENV)/$*
	micromamba create --quiet --yes --prefix $(abspath $(VENV)/$*) --channel conda-forge $(SMOKE_PYTHON)
	$(BIN)/uv pip install --quiet --python $(VENV)/$* --resolution $(RESOLUTION) --editable ".[$(SMOKE_EXTRAS)]"
	$(BIN)/uv pip install --quiet --python $(VENV)/$* pytest pytest-xdist
	$(VENV)/$*/bin/python -m pytest -p no:cacheprovider tests/smoke.py $(SMOKE_FLAGS)

# Those two environments with torch too, and all the tests of torch and JAX. Too heavy for CI.
test-frameworks: test-frameworks-oldest test-frameworks-newest
test-frameworks-oldest test-frameworks-newest: test-frameworks-%: test-%
	$(BIN)/uv pip install --quiet --python $(VENV)/$* --resolution $(RESOLUTION) --editable ".[$(SMOKE_EXTRAS),torch]"
	$(BIN)/uv pip install --quiet --python $(VENV)/$* hatchling onnxscript
	$(if $(filter oldest,$*),SMOKE_EXTRAS=torch $(VENV)/$*/bin/python -m pytest -p no:cacheprovider tests/smoke.py -k oldest)
	$(VENV)/$*/bin/python -m pytest -p no:cacheprovider tests/frameworks tests/package/test_torch_tensors.py $(PYTEST_FLAGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.science
	$(BIN)/python -m benchmarks.science --threads 2
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.spellings
	$(BIN)/python -m benchmarks.graphs
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.backward
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.cluster

clean:
	rm -rf $(VENV) .mypy_cache .pytest_cache .ruff_cache .hypothesis

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Unlike a normal install, an editable one compiles no bytecode.
$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	$(BIN)/python -m compileall -q codegen
	@touch $@

# One stamp for each extra in pyproject.toml. Most of a framework is never imported, so Python compiles
# the rest when it first is.
unexport PYTHONDONTWRITEBYTECODE
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable ".[$*]"
	$(BIN)/python -m compileall -q codegen
	@touch $@ $(VENV)/.has-core

SEEDS ?= --first 0 --count 300
GRAPH_SEEDS ?= --first 0 --count 50

# Random specs and graphs under AddressSanitizer and UBSan. Python itself is not instrumented, so the
# run time is preloaded, and its leaks at exit are not reported.
sanitize: SANITIZED = CC="gcc -g -fsanitize=address,undefined -fno-sanitize-recover=all" \
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so)" ASAN_OPTIONS=detect_leaks=0 \
	PYTHONPATH=tests $(BIN)/python
sanitize: $(VENV)/.has-test
	$(SANITIZED) -m properties kernels $(SEEDS)
	$(SANITIZED) -m graphs kernels $(GRAPH_SEEDS)

GPU_SEEDS ?= --first 0 --count 150
GPU_SANITIZED_SEEDS ?= --first 0 --count 30
# Building comes before the first call to CUDA, and takes longer than the sanitizer would wait for that.
COMPUTE_SANITIZER ?= compute-sanitizer --error-exitcode 1 --launch-timeout 0

# Everything that needs an NVIDIA GPU.
gpu-check: $(VENV)/.has-gpu
	$(BIN)/opkiln devices
	$(BIN)/opkiln verify specs --device cuda --gradients
	PYTHONPATH=tests $(BIN)/python -m properties kernels --device cuda $(GPU_SEEDS)
	$(COMPUTE_SANITIZER) --tool memcheck $(BIN)/opkiln verify specs --device cuda
	for tool in memcheck racecheck synccheck; do \
		PYTHONPATH=tests $(COMPUTE_SANITIZER) --tool $$tool $(BIN)/python -m gpu.cases cuda || exit 1; \
		PYTHONPATH=tests $(COMPUTE_SANITIZER) --tool $$tool $(BIN)/python -m gpu.tiled cuda || exit 1; \
		PYTHONPATH=tests $(COMPUTE_SANITIZER) --tool $$tool \
			$(BIN)/python -m properties kernels --device cuda $(GPU_SANITIZED_SEEDS) || exit 1; \
	done
	$(BIN)/python -m pytest -k cuda
	$(BIN)/python -m benchmarks.gpu
