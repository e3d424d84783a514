PYTHON ?= python3
BIN := .venv/bin
C_FILES := $(shell find kernels stream_worker -name '*.[ch]')

.PHONY: install demo wheel test test-quick test-sweeps lint bench chaos gpu-check gpu-bundle gpu-estimate clean

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py $(C_FILES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# The tests' oracle is transformers on torch, which the product itself doesn't need.
# pip is given the extras' packages by name, since installing the project with them would compile the kernels again.
EXTRAS := import tomllib; extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]
.venv/installed-dev: pyproject.toml | .venv/installed
	$(BIN)/python -c '$(EXTRAS); print(*extras["test"], *extras["lint"], sep="\n")' > .venv/extras.txt
	$(BIN)/python -m pip install --quiet --no-compile --requirement .venv/extras.txt
	@touch $@

demo: .venv/installed
	$(BIN)/riparian run examples/support.toml examples/support.jsonl --format table
	@mkdir -p build/demo
	$(BIN)/python examples/many_tickets.py 4000 100000 > build/demo/earlier.txt
	$(BIN)/python examples/many_tickets.py 30000 200000 > build/demo/later.txt
	$(BIN)/riparian distil examples/support.toml build/demo/earlier.txt -o build/demo/fast.toml --force
	$(BIN)/riparian run build/demo/fast.toml build/demo/later.txt -o /dev/null

# auditwheel tags the wheel with the oldest glibc that it can run on. The kernels need no other library.
wheel: | $(BIN)/python
	$(BIN)/python -m pip install --quiet 'auditwheel>=6.8' build
	rm -rf build/wheel
	$(BIN)/python -P -m build --outdir build/wheel .
	$(BIN)/auditwheel repair --patcher none --strip --wheel-dir dist build/wheel/*.whl

# Each file runs on one worker, in the order that tests/conftest.py gives.
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

# Four workers fill two cores, since the tests of Kafka mostly wait.
test: .venv/installed .venv/installed-dev
	$(PYTEST) --numprocesses 4

# Without the tests that need a broker, a browser, Triton or a real model, or that take over a second or so.
test-quick: .venv/installed .venv/installed-dev
	$(PYTEST) --numprocesses auto --maxprocesses 4 -m "not slow" --hypothesis-profile quick

# All the shapes, precisions and examples of which `make test` runs a sample. Run it after changing a kernel or a model.
test-sweeps: .venv/installed .venv/installed-dev
	RIPARIAN_TEST_SWEEPS=1 $(PYTEST) --numprocesses auto --maxprocesses 4 tests/kernels tests/engine tests/stream_worker/http

chaos: .venv/installed .venv/installed-dev
	RIPARIAN_CHAOS_FAULTS=$(or $(FAULTS),200) RIPARIAN_CHAOS_SEED=$(or $(SEED),0) \
		$(BIN)/pytest -s --timeout 0 tests/stream_worker/kafka/test_cluster.py -k three_brokers

lint: .venv/installed .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed-peers: benchmarks/requirements.txt | .venv/installed-dev
	$(BIN)/python -m pip install --quiet --requirement $<
	$(BIN)/python -m pip install --quiet --no-deps 'openvino>=2026' 'nncf>=3' 'drain3>=0.9.11'
	@touch $@

bench: .venv/installed .venv/installed-peers
	$(BIN)/python benchmarks/run.py $(ARGS)

# To use a Python of your own that has Riparian and its test extra: make gpu-check GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
gpu-check: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/installed .venv/installed-dev)
	$(GPU_PYTHON) deploy/gpu/check.py $(ARGS)

gpu-bundle: | $(BIN)/python
	$(BIN)/python deploy/gpu/bundle.py

gpu-estimate: .venv/installed .venv/installed-dev
	$(BIN)/python benchmarks/run.py gpu-estimate $(ARGS)

clean:
	rm -rf .venv build dist src/*.egg-info kernels/*/*.so stream_worker/*/*.so
