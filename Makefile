# `make demo` runs on any Python from 3.14 up. The tests need ONNX and HDF5, and so the version in .python-version.
PINNED := python$(shell cat .python-version)
found = $(shell $(1) -c 'import sys; sys.version_info >= (3, 14) and print("$(1)")' 2>/dev/null)
PYTHON ?= $(or $(call found,$(PINNED)),$(call found,python3),$(call found,python3.15),$(PINNED))
VERSION := $(shell $(PYTHON) -c 'import sys; sys.version_info >= (3, 14) and print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
# Each version has its own environment, so that one never stands in for another.
VENV ?= .venv$(if $(filter $(PINNED),python$(VERSION)),,-$(VERSION))
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
GET_PYTHON := Get it with 'uv python install $(PINNED:python%=%)', with pyenv or from python.org, or name it: make PYTHON=/path/to/$(PINNED)

.PHONY: install demo test lint bench pinned-python

install: $(VENV)/.installed

$(BIN)/python:
	@test -n "$(VERSION)" || { echo "neptune needs Python 3.14 or later, and found none. $(GET_PYTHON)" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

pinned-python:
	@test "python$(VERSION)" = $(PINNED) || { echo "The tests need $(PINNED), since onnxruntime and h5py have no build for a later one. $(GET_PYTHON)" >&2; exit 1; }

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | pinned-python $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ $(VENV)/.installed

demo: install
	$(BIN)/neptune demo --out runs/demo --overwrite $(DEMO_OPTIONS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

bench: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/commands.py
