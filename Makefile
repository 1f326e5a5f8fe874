PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.DEFAULT_GOAL := help
.PHONY: help install train test test-browser lint format tensorboard bench bench-accuracy gpu-check

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-15s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Make the environment (the other targets do this when they need it)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

train: $(INSTALLED) ## Train and evaluate; pass overrides as ARGS="dataset=cifar10"
	$(BIN)/python -m trainer $(ARGS)

test: $(INSTALLED) ## Run the tests; they need no network and no GPU
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal $(ARGS)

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

bench-accuracy: $(INSTALLED) ## Race experiment=cifar10_cpu against PyTorch's tutorial; needs ARGS=CIFAR_ROOT
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

# It installs nothing where the dependencies are importable already, as on a cluster without a network.
gpu-check: ## Run the GPU tests, benchmarks and record recipe, and write one report; ARGS="--cifar ROOT"
	@if test ! -e $(INSTALLED) && $(PYTHON) -c "import pytest, torch, trainer.cli" 2>/dev/null; \
	then $(PYTHON) -m benchmarks.gpu_check $(ARGS); \
	else $(MAKE) --silent install && $(BIN)/python -m benchmarks.gpu_check $(ARGS); fi
