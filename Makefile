# Each target makes its own virtual environment from the pinned versions.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test quick lint

run: $(VENV)/installed
	$(BIN)/python -m orchestrator $(ARGS)

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n 2 $(ARGS)

quick: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@ $(VENV)/installed
