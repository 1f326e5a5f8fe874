ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
VENV ?= .venv
BIN := $(VENV)/$(SCRIPTS)
NEWEST ?= .venv-newest
RUNNABLE := $(VENV)/.runnable
INSTALLED := $(VENV)/.installed

IS_SUPPORTED := -c "import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 14))"
VERSION := -c "import sys; print(*sys.version_info[:2])"
# An environment is made anew when its Python is gone or unsupported, or is not the one that PYTHON= asks for.
HAS := $(shell $(BIN)/python $(IS_SUPPORTED) 2>/dev/null && $(BIN)/python $(VERSION))
WANTS := $(if $(filter file,$(origin PYTHON)),$(HAS),$(shell $(PYTHON) $(VERSION)))
UNFIT := $(if $(and $(HAS),$(findstring <$(HAS)>,<$(WANTS)>)),,fresh-venv)

.DEFAULT_GOAL := help
.PHONY: help install fresh-venv train test test-all test-newest test-browser lint format tensorboard bench bench-accuracy bench-audit bench-labelling kill-resume gpu-check

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-15s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Make the environment, with every extra (the other targets install what they need)

fresh-venv:
	@$(PYTHON) $(IS_SUPPORTED) || { echo "$(PYTHON) is not Python 3.10 to 3.14. Name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)

$(RUNNABLE): pyproject.toml $(UNFIT)
	$(BIN)/python -m pip install --editable .
	touch $@

$(INSTALLED): pyproject.toml $(UNFIT)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $(RUNNABLE) $@

train: $(RUNNABLE) ## Train and evaluate; pass overrides as ARGS="dataset=cifar10"
	$(BIN)/python -m trainer $(ARGS)

test: $(INSTALLED) ## Run the quick tests, in about two minutes
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal -m "not slow and not browser" $(ARGS)

test-all: $(INSTALLED) ## Run the slow ones too; no test needs the network or a GPU
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal $(ARGS)

# uv takes the newest release of each package on every call, in an environment apart from the usual one.
test-newest: $(INSTALLED) ## Run all tests on the newest releases of all dependencies, in .venv-newest
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(NEWEST)
	$(BIN)/uv pip install --python $(NEWEST) --upgrade --compile-bytecode --editable ".[dev]"
	$(NEWEST)/$(SCRIPTS)/python -m pytest --numprocesses=2 --dist=worksteal $(ARGS)

test-browser: $(INSTALLED) ## Check the dashboard, the labelling page and the audit's page in Chromium, which must be on the PATH
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile -m browser tests/browser $(ARGS)

lint: $(INSTALLED) ## Check style everywhere, and types and layers in trainer/
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED) ## Fix what ruff can fix
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

tensorboard: $(RUNNABLE) ## Show the runs in outputs/
	$(BIN)/tensorboard --logdir outputs $(ARGS)

bench: $(INSTALLED) ## Time the data path beside its peers; see docs/performance.md
	$(BIN)/python -m benchmarks $(ARGS)

bench-accuracy: $(INSTALLED) ## Race for accuracy: ARGS=PHOTOS against fastai and timm, ARGS=CIFAR_ROOT against PyTorch's tutorial
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

bench-audit: $(INSTALLED) ## Count what task=audit finds in a spoilt copy of ARGS=PHOTOS, beside cleanlab; see docs/performance.md
	$(BIN)/python -m benchmarks.audit $(ARGS)

bench-labelling: $(INSTALLED) ## Score the labels that task=label chooses from ARGS=PHOTOS beside random ones
	$(BIN)/python -m benchmarks.labelling $(ARGS)

kill-resume: $(RUNNABLE) ## Kill 200 runs at random moments, and check that each resumes to the same weights
	$(BIN)/python -m benchmarks.kill_resume $(ARGS)

# It installs nothing where the dependencies are importable already, as on a cluster without a network.
gpu-check: ## Run the GPU tests, benchmarks and record recipe, and write one report; ARGS="--cifar ROOT"
	@if test ! -e $(INSTALLED) && $(PYTHON) -c "import pytest, torch, trainer.cli" 2>/dev/null; \
	then $(PYTHON) -m benchmarks.gpu_check $(ARGS); \
	else $(MAKE) --silent install && $(BIN)/python -m benchmarks.gpu_check $(ARGS); fi
