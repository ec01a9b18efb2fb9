PYTHON ?= python3.15
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/product
	$(BIN)/trainledger demo

test: $(VENV)/test
	$(BIN)/pytest -q -n auto --dist worksteal

lint: $(VENV)/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ONLY="reading recording" runs some of the parts.
bench: $(VENV)/test $(VENV)/peers/ready $(VENV)/evidently/ready
	TRAINLEDGER_EVIDENTLY_PYTHON=$(abspath $(VENV)/evidently/bin/python) \
	TRAINLEDGER_PEER_PYTHON=$(abspath $(VENV)/peers/bin/python) $(BIN)/python -m tests.benchmarks.run $(ONLY)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || { echo "trainledger needs Python 3.15 or later: make PYTHON=PATH"; false; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/test $(VENV)/lint: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(@F)]'
	@touch $@ $(VENV)/product

$(VENV)/%/ready: tests/benchmarks/%.txt | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@
