PYTHON ?= python3
BIN := .venv/bin
KERNELS := $(shell find kernels/cpu -name '*.[ch]')

.PHONY: install demo test lint bench clean

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# The tests' oracle is transformers on torch, which the product itself doesn't need.
.venv/installed-dev: pyproject.toml | .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	@touch $@

demo: .venv/installed
	$(BIN)/riparian run examples/support.toml examples/support.jsonl --format table

test: .venv/installed .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed-peers: benchmarks/requirements.txt | .venv/installed-dev
	$(BIN)/python -m pip install --quiet --requirement $<
	@touch $@

bench: .venv/installed .venv/installed-peers
	$(BIN)/python benchmarks/run.py $(ARGS)

clean:
	rm -rf .venv build dist src/*.egg-info kernels/cpu/*.so
