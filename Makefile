# Needs Python 3.11 or later, and make. Each target installs what it needs into .venv.
# servers, test-real and test-versions also need micromamba, and install into ~/.cache/thena.

PYTHON ?= python3
BIN := .venv/bin

# A file's tests stay in one process, and in order. ARGS='-n 0' runs them all in one.
PYTEST := $(BIN)/python -m pytest --numprocesses=logical --maxprocesses=4 --dist=loadfile

# In `make test coverage`, one run of the suite serves both.
MEASURE := $(if $(filter coverage,$(MAKECMDGOALS)),--cov=thena --cov-branch --cov-report=)

# uv compiles nothing, so Python must keep the bytecode of what it imports.
unexport PYTHONDONTWRITEBYTECODE

# The code that the fast suite must cover. llama.cpp runs only in test-real.
CORE := thena/text.py,thena/schema/*,thena/values/*,thena/parsing/*,thena/providers/*,thena/graph/*
CORE := $(CORE),thena/recording/*,thena/runner/*,thena/layers/*,thena/durable/*,thena/app/*,thena/context/*
NOT_CORE := thena/providers/local/*

# A question reaches the demo through the environment, so neither make nor a shell expands it.
override QUESTION := $(value QUESTION)
export QUESTION

.PHONY: help demo test coverage check docs servers test-real test-versions bench bench-tools

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

demo: .venv/.extra-local ## a real model calls tools. Takes QUESTION='...' and ARGS='--server ollama'
	@$(BIN)/python cookbook/quickstart.py $(ARGS) $${QUESTION:+-- "$$QUESTION"}

test: .venv/.extra-test ## the fast suite, with no model and no server. ARGS go to pytest
	$(PYTEST) $(MEASURE) $(ARGS)

coverage: test ## the fast suite, which must cover 95% of the core's lines and branches
	$(BIN)/coverage report --include='$(CORE)' --omit='$(NOT_CORE)' \
		--show-missing --skip-covered --precision=1 --fail-under=95

check: .venv/.extra-dev ## lint, formatting, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

docs: .venv/.extra-dev ## the manual, built into site/
	$(BIN)/zensical build --strict --clean

servers: .venv/.extra-dev ## install the models, servers and browser that test-real needs
	$(BIN)/python -m tests.servers

test-real: servers ## the tests on real models, servers and a browser. ARGS go to pytest
	$(PYTEST) -m real $(ARGS)

test-versions: .venv/.uv ## the fast suite on newer Pythons, and on the oldest dependencies
	$(BIN)/python -m tests.versions $(ARGS)

bench: .venv/.extra-dev ## what thena costs over a bare aiohttp loop
	$(BIN)/python -m tests.benchmarks.compare $(ARGS)

bench-tools: .venv/.extra-dev ## how often a real model calls the right tools, in each tool mode
	$(BIN)/python -m tests.benchmarks.tools $(ARGS)

.venv/.uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"thena needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 test")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	@touch $@

.venv/.extra-%: pyproject.toml .venv/.uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[$*]'
	@touch $@
