PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench docs

demo: .venv/.demo
	$(BIN)/python examples/digits.py

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2

bench: .venv/.bench
	$(BIN)/python -m benchmarks.run --cold --docs

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra that has been installed.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
