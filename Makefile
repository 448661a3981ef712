# Every target sets up what it needs in $(VENV), from the lock files. See docs/development.md.

PYTHON ?= python3
VENV ?= .venv
MINUTES ?= 10
JOBS ?= 3

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# The tests of one file share an instance, so they stay together.
PYTEST := $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder
LOCK := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--no-annotate --custom-compile-command 'make lock'

.PHONY: help demo test test-all lint format soak bench lock

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-9s %s\n", $$1, $$2 }'

demo: $(VENV)/.product ## Sync a simulated network and check the result
	@$(BIN)/standpipe demo $(ARGS)

test: $(VENV)/.dev ## Run the quicker tests, which need only Python
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: $(VENV)/.dev ## Run every test, installing the other programs that they need
	tests/tools/install
	$(PYTEST) $(ARGS)

lint: $(VENV)/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev ## Fix what can be fixed of style
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

soak: $(VENV)/.dev ## Sync under random faults for MINUTES minutes
	$(BIN)/python -m tests.soak --minutes $(MINUTES) $(ARGS)

bench: $(VENV)/.dev ## Measure throughput, delay, CPU and memory
	$(BIN)/python -m benchmarks.race $(ARGS)

lock: $(VENV)/.dev ## Bring the lock files in line with pyproject.toml
	$(LOCK) --extra dev --output-file requirements-dev.lock $(ARGS)
	$(LOCK) --constraint requirements-dev.lock --output-file requirements.lock
	$(LOCK) --constraint requirements-dev.lock --extra msk --extra parquet --extra postgres \
		--output-file requirements-image.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo 'Standpipe needs Python 3.11 or later: name one, as in `make demo PYTHON=python3.12`.'; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml requirements.lock | $(BIN)/python
	@echo 'Installing Standpipe into $(VENV) ...'
	@$(INSTALL) --no-deps --requirement requirements.lock --editable .
	@touch $@

$(VENV)/.dev: requirements-dev.lock $(VENV)/.product
	@echo 'Installing the development tools into $(VENV) ...'
	@$(INSTALL) --no-deps --requirement requirements-dev.lock
	@touch $@
