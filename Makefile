VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint install bench

demo: .venv/installed
	$(BIN)/slotcast demo

install: .venv/installed

test: lint
	sh tests/install-tools.sh
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# An environment of another Python version is made afresh.
$(BIN)/python$(VERSION) .venv-peers/bin/python$(VERSION): %/bin/python$(VERSION):
	$(PYTHON) -m venv --clear $*

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(INSTALL) --editable '.[train,dev]'
	touch $@ .venv/installed

bench: .venv/installed-dev .venv-peers/installed
	$(BIN)/python -m benchmarks.throughput

.venv-peers/installed: benchmarks/peers/requirements.txt constraints.txt | .venv-peers/bin/python$(VERSION)
	.venv-peers/bin/pip install --quiet --constraint constraints.txt --editable . --requirement $<
	touch $@
