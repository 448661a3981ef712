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
# The compiled core is optional, so only a machine with Rust builds it unasked.
HAS_RUST := $(shell cargo --version 2>/dev/null)
NATIVE := $(if $(HAS_RUST),$(VENV)/.native)
# Clippy is told --release, so that it shares its first steps with the build.
CARGO := cd native && PYO3_PYTHON=$(abspath $(BIN))/python cargo

.PHONY: help demo test test-all lint format soak bench lock

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-9s %s\n", $$1, $$2 }'

demo: $(VENV)/.product ## Sync a simulated network and check the result
	@$(BIN)/standpipe demo $(ARGS)

test: $(VENV)/.dev $(NATIVE) ## Run the quicker tests, which need only Python
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: $(VENV)/.dev $(NATIVE) ## Run every test, installing the other programs that they need
	tests/tools/install
	$(PYTEST) $(ARGS)

lint: $(VENV)/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(if $(HAS_RUST),$(CARGO) fmt --check)
	$(if $(HAS_RUST),$(CARGO) clippy --quiet --locked --release -- --deny warnings)

format: $(VENV)/.dev ## Fix what can be fixed of style
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(if $(HAS_RUST),$(CARGO) fmt)

soak: $(VENV)/.dev $(NATIVE) ## Sync under random faults for MINUTES minutes
	$(BIN)/python -m tests.soak --minutes $(MINUTES) $(ARGS)

bench: $(VENV)/.dev $(NATIVE) ## Measure throughput, delay, CPU and memory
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

$(VENV)/.native: $(wildcard native/*.toml native/*.lock native/src/*.rs native/src/*/*.rs) $(VENV)/.dev
	@echo 'Building the compiled core ...'
	@PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) --no-deps --no-build-isolation ./native && touch $@ || { \
		$(BIN)/python -m pip uninstall --quiet --yes standpipe-native 2>/dev/null; \
		echo 'Going on without the compiled core, which did not build. It needs Rust 1.88 or later.'; }
