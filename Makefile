PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
RUNNABLE := $(VENV)/runnable
INSTALLED := $(VENV)/installed

.PHONY: install demo test lint bench soak constraints

install: $(INSTALLED)

demo: $(RUNNABLE)
	$(BIN)/physiostream demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py $(ARGS)

soak: $(INSTALLED)
	$(BIN)/python benchmarks/soak.py $(ARGS)

constraints: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --all-extras --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o constraints.txt

$(RUNNABLE): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(INSTALLED): $(RUNNABLE)
	$(PIP) --editable '.[dev]'
	touch $@

include cluster.mk
