PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH ?= --size listed nearby --cold

.PHONY: demo test test-kernels peers bench docs

demo: $(VENV)/.demo
	$(BIN)/python examples/digits.py

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2

# What depends most on the versions of Python and NumPy.
test-kernels: $(VENV)/.test
	$(BIN)/python -c 'import dezero; dezero.show_config()'
	$(BIN)/pytest -n 2 tests/kernels tests/codegen tests/ir tests/compiler

# PyTorch, CuPy and the other large libraries. Without them, `make test` skips the comparisons.
peers: $(VENV)/.peers

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.run $(BENCH) --docs

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra that has been installed.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
