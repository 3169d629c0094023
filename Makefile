PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
GPU_VENV ?= .venv-gpu
SOURCES := pyproject.toml $(wildcard $(addprefix jsparse/_kernels/,*/*.cc */*.h CMakeLists.txt))
# On a machine with an NVIDIA GPU, JAX needs its CUDA plug-in.
GPU := $(shell nvidia-smi -L 2>/dev/null | grep -m1 -o GPU)
JAX := $(if $(GPU),"jax[cuda13]")
PEERS := torch==2.13.0 python-graphblas spconv mkl sparse-dot-mkl pypardiso qdldl pymetis pyamg scikit-learn torch_geometric sparse_dot_topn diffrax

.PHONY: demo test test-full soak test-jax test-clang test-aarch64 compile-macos wheel sanitize gpu-check gpu-check-offline lint docs bench

# The paths reach the programs through the environment, so the shell never interprets them.
demo: export JSPARSE_MATRIX := $(value MATRIX)
demo: $(VENV)/.installed
	$(VENV)/bin/python examples/demo.py $${JSPARSE_MATRIX:+"$$JSPARSE_MATRIX"}

# With worksteal a worker keeps neighbouring tests, which share compiled programs.
PYTEST := $(VENV)/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-full: test
	$(PYTEST) -m slow
	$(PYTEST) -m "not slow" --optimised -k "not accelerator" tests/kernels/test_forms.py tests/kernels/reductions/test_sums.py tests/linalg

soak: export JSPARSE_SEED := $(or $(value SEED),0)
soak: $(VENV)/.test
	$(PYTEST) tests/test_contract.py --soak="$$JSPARSE_SEED"

# The scripts set up their own environments, with this Python.
export PYTHON

test-jax:
	.ci/packaging oldest_jax_suite newest_jax_suite

test-clang test-aarch64 compile-macos:
	.ci/platforms $(lastword $(subst -, ,$@))

wheel:
	rm -rf dist
	.ci/build dist
	JSPARSE_DIST="$(CURDIR)/dist" .ci/packaging wheel

sanitize:
	.ci/packaging address_sanitizer thread_sanitizer

gpu-check: $(GPU_VENV)/.cuda
	JAX_PLATFORMS=cpu $(GPU_VENV)/bin/python -m pytest -q -s tests/gpu/test_compiled.py
ifdef GPU
	$(GPU_VENV)/bin/python -c "import jax; print(jax.devices('cuda'))"
	$(GPU_VENV)/bin/python -m tests.gpu.check
else
	@echo "There is no NVIDIA GPU here, so the programs were compiled for one but not run."
endif

gpu-check-offline:
	$(PYTHON) -m tests.gpu.check

# Compiling with no card needs a newer JAX than Python 3.11 can have.
$(GPU_VENV)/.cuda: $(SOURCES)
	test -x $(@D)/bin/python || { python=$$(.ci/newer-python) && "$$python" -m venv $(@D); }
	$(@D)/bin/python -m pip install --quiet --upgrade "pip>=25.1"
	$(@D)/bin/python -m pip install --quiet --editable . "jax[cuda13]>=0.12.1" --group test
	touch $@

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/clang-format --dry-run --Werror $(filter %.cc %.h,$(SOURCES))

docs: $(VENV)/.docs
	$(VENV)/bin/mkdocs build
	PATH="$(abspath $(VENV))/bin:$$PATH" jupyter-nbconvert --execute --to html --output-dir site/notebooks notebooks/*.ipynb

bench: export JSPARSE_MATRICES := $(value MATRICES)
bench: $(BENCH_VENV)/.installed $(BENCH_VENV)/.peers
	$(BENCH_VENV)/bin/python -m benchmarks $${JSPARSE_MATRICES:+"$$JSPARSE_MATRICES"}

$(VENV)/.installed $(BENCH_VENV)/.installed: $(SOURCES)
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . $(JAX)
	touch $@

# A dependency group of pyproject.toml.
$(VENV)/.test $(VENV)/.lint $(VENV)/.docs: $(VENV)/.%: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --upgrade "pip>=25.1"
	$(VENV)/bin/python -m pip install --quiet --group $*
	touch $@

$(BENCH_VENV)/.peers: Makefile | $(BENCH_VENV)/.installed
	$(@D)/bin/python -m pip install --quiet matplotlib optax
	for peer in $(PEERS); do $(@D)/bin/python -m pip install --quiet $$peer || echo "$$peer is missing"; done
	touch $@
