PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
SOURCES := pyproject.toml $(wildcard $(addprefix jsparse/_kernels/cpu/,*.cc *.h CMakeLists.txt))
# On a machine with an NVIDIA GPU, JAX needs its CUDA plug-in.
JAX := $(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),"jax[cuda13]")
PEERS := torch==2.13.0 python-graphblas mkl sparse-dot-mkl

.PHONY: demo test test-full sanitize lint docs bench

# The paths reach the programs through the environment, so the shell never interprets them.
demo: export JSPARSE_MATRIX := $(value MATRIX)
demo: $(VENV)/.installed
	$(VENV)/bin/python examples/demo.py $${JSPARSE_MATRIX:+"$$JSPARSE_MATRIX"}

# With worksteal a worker keeps neighbouring tests, which share compiled programs.
test-full: export JSPARSE_TEST_ALL := 1
test test-full: $(VENV)/.test
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

sanitize: $(VENV)/.test
	.ci/packaging sanitizers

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
