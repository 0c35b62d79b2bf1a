PYTHON ?= python3
# pyenv's shims run only the versions that PYENV_VERSION names; elsewhere it changes nothing.
NEWER_PYTHON ?= PYENV_VERSION=3.12:system python3.12
NEWEST := .venv/newest-jax
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-newest-jax lint

demo: .venv/base-installed
	$(BIN)/jaxdna pretrain ldarnet-tiny --out runs/demo

test: .venv/dev-installed
	$(BIN)/python -m pytest --numprocesses 2

test-slow: .venv/dev-installed .venv/transformers-4 .venv/gpu-compiler
	JAXDNA_OTHER_TRANSFORMERS=$(CURDIR)/.venv/transformers-4 JAXDNA_GPU_COMPILER=$(CURDIR)/.venv/gpu-compiler \
		$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m slow

# Pallas's interpreter runs a block's warpgroups as threads, and hangs with only two.
test-newest-jax: $(NEWEST)/installed $(NEWEST)/golden-ldarnet
	JAXDNA_PALLAS_INTERPRET=1 NPROC=8 JAXDNA_GOLDEN_LDARNET=$(CURDIR)/$(NEWEST)/golden-ldarnet \
		$(NEWEST)/bin/python -m pytest --numprocesses 2 -m '' -k 'pallas or not test_attention' @tests/newest-jax.txt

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

.venv/transformers-4: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --target $@ transformers==4.57.6 numpy==2.4.6

# What `jaxdna plan` compiles with, kept off the other tests' path. The plugin's version is jaxlib's.
.venv/gpu-compiler: constraints.txt | $(BIN)/python
	rm -rf $@
	$(INSTALL) --no-deps --target $@ jax-cuda13-plugin==0.10.2 jax-cuda13-pjrt==0.10.2 \
		nvidia-cuda-nvcc==13.5.79.post1 nvidia-nvvm==13.5.79 jax-triton==0.3.1

$(NEWEST)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(NEWER_PYTHON) -m venv $(NEWEST)
	grep -vE '^jax(lib)?==' constraints.txt > $(NEWEST)/constraints.txt
	$(NEWEST)/bin/python -m pip install --quiet --no-compile --constraint $(NEWEST)/constraints.txt \
		--editable . jax==0.12.2 hypothesis pytest pytest-xdist
	touch $@

# That environment has no torch to read the golden file with.
$(NEWEST)/golden-ldarnet: | $(NEWEST)/installed .venv/dev-installed
	$(BIN)/jaxdna convert tests/golden/ldarnet/model.pt $@ --to jax
