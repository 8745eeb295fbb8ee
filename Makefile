# Needs Python 3.11 or later, and make. Each target installs what it needs into .venv.
# test-real and test-versions also need micromamba, and keep what they install in ~/.cache/thena.

PYTHON ?= python3
BIN := .venv/bin

# A file's tests stay in one process, and in order. ARGS='-n 0' runs them all in one.
FAST_SUITE := $(BIN)/python -m pytest --numprocesses=logical --maxprocesses=4 --dist=loadfile

# The code that the fast suite must cover. mistralrs runs only in test-real.
CORE := thena/text.py,thena/schema/*,thena/values/*,thena/parsing/*,thena/providers/*,thena/graph/*
CORE := $(CORE),thena/recording/*,thena/runner/*,thena/layers/*,thena/durable/*,thena/app/*,thena/context/*
NOT_CORE := thena/providers/local.py

# A question reaches the demo through the environment, so neither make nor a shell expands it.
override QUESTION := $(value QUESTION)
export QUESTION

.PHONY: help demo test coverage check docs test-real test-versions bench
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

demo: .venv/.extra-local ## a real model calls a tool. Takes QUESTION='...' and ARGS='--server ollama'
	@$(BIN)/python cookbook/quickstart.py $(ARGS) $${QUESTION:+-- "$$QUESTION"}

test: .venv/.extra-test ## the fast suite, with no model and no server. ARGS go to pytest
	$(FAST_SUITE) $(ARGS)

coverage: .venv/.extra-test ## the fast suite, which must cover 95% of the core's lines and branches
	$(FAST_SUITE) --cov=thena --cov-branch --cov-report=
	$(BIN)/coverage report --include='$(CORE)' --omit='$(NOT_CORE)' \
		--show-missing --skip-covered --precision=1 --fail-under=95

check: .venv/.extra-dev ## lint, formatting, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

docs: .venv/.extra-dev ## the manual, built into site/
	$(BIN)/mkdocs build --strict

test-real: .venv/.extra-dev ## the tests on real models, servers and a browser. ARGS go to pytest
	$(BIN)/python -m tests.servers
	$(BIN)/python -m pytest -m real $(ARGS)

test-versions: .venv/.created ## the fast suite on newer Pythons, and on the oldest dependencies
	$(BIN)/python -m tests.versions $(ARGS)

bench: .venv/.extra-dev ## what thena costs over a bare aiohttp loop
	$(BIN)/python -m tests.benchmarks.compare $(ARGS)

.venv/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"thena needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 test")'
	$(PYTHON) -m venv .venv
	@touch $@

.venv/.extra-%: pyproject.toml .venv/.created
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
