PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt
PYTEST := $(BIN)/pytest -q -n 3 --dist worksteal
BIOME := npx --yes @biomejs/biome@2.6.12

# Make would expand `$` in an exported command-line variable; $(value) hands the prompt over as typed.
unexport PROMPT
export DEEPAGENT_MAKE_PROMPT := $(value PROMPT)
MAKEOVERRIDES :=
# The commands that a run prints name the program as it can be typed here.
export DEEPAGENT_PROGRAM := $(BIN)/deepagent

.DEFAULT_GOAL := help
.PHONY: help run dev validate eval test test-slow lint format bench generate pin model

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-9s %s\n", $$1, $$2}' Makefile

run: model ## Answer PROMPT="..." with the team in agents.yaml; ARGS="..." adds flags
	@$(BIN)/deepagent run $(ARGS) -- "$$DEEPAGENT_MAKE_PROMPT"

dev: model ## Chat with the team, reloading its files as you save them
	@$(BIN)/deepagent chat $(ARGS)

validate: $(VENV)/.core ## Check the config, prompts and workflows
	@$(BIN)/deepagent validate $(ARGS)

eval: $(VENV)/.core ## Replay the starter cases that the embedded model passes; ARGS=--record renews them
	@$(BIN)/deepagent test --model local:HuggingFaceTB/SmolLM3-3B -k easy $(ARGS)

test: $(VENV)/.dev ## Run the quick tests
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/.dev ## Run the tests with Temporal, a browser, the real model or large inputs
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/.dev ## Check the Python, its types and layers, and the JavaScript (which needs Node.js)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIOME) ci --error-on-warnings

format: $(VENV)/.dev ## Format the Python and the JavaScript
	$(BIN)/ruff format .
	$(BIOME) format --write

bench: $(VENV)/.dev .cache/peer/.ready ## Measure speed and cost beside deepagents; ARGS="dispatch startup" picks benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

generate: $(VENV)/.core ## Rewrite the JSON Schemas and the config reference from the code
	$(BIN)/deepagent schema agents > schemas/agents.schema.json
	$(BIN)/deepagent schema subagent > schemas/subagent.schema.json
	$(BIN)/deepagent schema cases > schemas/cases.schema.json
	$(BIN)/deepagent schema events > docs/events.schema.json
	$(BIN)/deepagent schema reference > docs/config.md

pin: $(UV) ## Resolve constraints.txt again
	$(UV) pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 --all-extras --group dev \
		pyproject.toml -o constraints.txt

# The embedded model's engine is installed only for a config that uses it.
model: $(VENV)/.core
	@[ -e $(VENV)/.local ] || ! $(BIN)/python -m deepagent_platform.cli.needs_embedded $(ARGS) \
		|| { echo "Installing the embedded model's engine" >&2; $(INSTALL) -e '.[local]' && touch $(VENV)/.local; }

$(UV):
	@echo "Setting up $(VENV)" >&2
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --disable-pip-version-check uv==0.14.0 >&2

$(VENV)/.core: pyproject.toml constraints.txt | $(UV)
	@$(INSTALL) -e .
	@$(BIN)/python -m compileall -q deepagent_platform
	@touch $@

$(VENV)/.dev: $(VENV)/.core
	@$(INSTALL) -e '.[all]' --group dev
	@touch $@ $(VENV)/.local

.cache/peer/.ready: benchmarks/peer-requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python .cache/peer
	$(UV) pip install --quiet --compile-bytecode --python .cache/peer -r $<
	@touch $@
