PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow lint

demo: .venv/base-installed
	$(BIN)/jaxdna pretrain ldarnet-tiny --out runs/demo

test: .venv/dev-installed
	$(BIN)/python -m pytest --numprocesses 2

test-slow: .venv/dev-installed
	$(BIN)/python -m pytest --numprocesses 2 -m slow

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
# The tests use the Triton of the `cuda` extra, whichever one this build of torch asks for.
	$(INSTALL) --no-deps triton==3.6.0
	touch $@ .venv/base-installed
