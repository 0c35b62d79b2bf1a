PYTHON ?= python3
NEWER_PYTHON ?= python3.12
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-pallas lint

demo: .venv/base-installed
	$(BIN)/jaxdna pretrain ldarnet-tiny --out runs/demo

test: .venv/dev-installed
	$(BIN)/python -m pytest --numprocesses 2

test-slow: .venv/dev-installed .venv/transformers-4 .venv/gpu-compiler
	JAXDNA_OTHER_TRANSFORMERS=$(CURDIR)/.venv/transformers-4 JAXDNA_GPU_COMPILER=$(CURDIR)/.venv/gpu-compiler \
		$(BIN)/python -m pytest --numprocesses 2 -m slow

# Pallas's interpreter runs a block's warpgroups as threads, and hangs with only two.
test-pallas: .venv/newest-jax
	PYTHONPATH=kernels JAXDNA_PALLAS_INTERPRET=1 NPROC=8 $</bin/python -m pytest -m '' -k pallas \
		tests/kernels/test_attention.py tests/kernels/test_attention_pallas.py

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

.venv/newest-jax: | $(BIN)/python
	$(NEWER_PYTHON) -m venv $@
	$@/bin/python -m pip install --quiet jax==0.12.2 absl-py chex jaxtyping pytest hypothesis || (rm -r $@; false)
