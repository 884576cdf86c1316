PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
RUNNABLE := $(VENV)/runnable
INSTALLED := $(VENV)/installed
LOWEST := .venv-lowest

# `src` imports every module, those of the extras too, and runs the examples in their docstrings.
LOWEST_TESTS := \
	src \
	tests/adapters/cli/test_version.py \
	tests/adapters/cli/test_commands.py::test_replay_sorts_drops_duplicates_and_exits_1_for_a_reject \
	tests/adapters/live/test_service.py::test_an_accelerated_feed_alerts_an_outside_subscriber_and_stores_what_a_replay_gives \
	tests/adapters/notify/test_delivery.py::test_a_webhook_that_fails_stalls_and_recovers_gets_everything_and_ends_on_the_newest \
	tests/adapters/offline/test_dataframes.py::test_units_and_zones_are_converted \
	tests/adapters/web/test_api.py \
	tests/estimators/forecast/test_narx.py::test_river_drives_it_to_the_same_forecasts

.PHONY: install demo test test-lowest lint bench soak constraints

install: $(INSTALLED)

demo: $(RUNNABLE)
	$(BIN)/physiostream demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# Another version of numba would overwrite the compiled kernels in src/, so this one gets a cache of its own.
test-lowest: $(LOWEST)/installed
	NUMBA_CACHE_DIR="$(abspath $(LOWEST))/numba" $(LOWEST)/bin/pytest -p no:cacheprovider --disable-warnings $(LOWEST_TESTS) $(ARGS)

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

# Only what users install is at its lowest version. The test tools are those that constraints.txt pins.
$(LOWEST)/installed: pyproject.toml constraints.txt Makefile | $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[cluster,dask]'
	grep -E '^(hypothesis|playwright|pytest.*|trustme)==' constraints.txt | $(BIN)/uv pip install --quiet --python $(LOWEST) -r -
	touch $@

include cluster.mk
