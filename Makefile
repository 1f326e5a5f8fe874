PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.DEFAULT_GOAL := help
.PHONY: help install train test test-browser lint format tensorboard bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Make the environment (the other targets do this when they need it)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

train: $(INSTALLED) ## Train and evaluate; pass overrides as ARGS="dataset=cifar10"
	$(BIN)/python -m trainer $(ARGS)

test: $(INSTALLED) ## Run the tests; they need no network and no GPU
	$(BIN)/python -m pytest --numprocesses=2 $(ARGS)

test-browser: $(INSTALLED) ## Check the dashboard in Chromium, which must be on the PATH
	$(BIN)/python -m pytest -m browser tests/browser $(ARGS)

lint: $(INSTALLED) ## Check style everywhere and types in trainer/
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(INSTALLED) ## Fix what ruff can fix
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

tensorboard: $(INSTALLED) ## Show the runs in outputs/
	$(BIN)/tensorboard --logdir outputs $(ARGS)

bench: $(INSTALLED) ## Time the data path beside its peers; see docs/performance.md
	$(BIN)/python -m benchmarks $(ARGS)
