PYTHON ?= python3
VENV ?= .venv
# One more than the cores, because the tests of timeouts and of real workers mostly wait.
PROCESSES ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
BIN := $(abspath $(VENV))/bin

export PATH := $(BIN):$(abspath node_modules/.bin):$(PATH)
# The tests start hundreds of Python processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE
export CDK_DISABLE_CLI_TELEMETRY := true
export CDK_DISABLE_VERSION_CHECK := true
export JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION := 1

# Everything but `deploy` and `smoke` runs without an AWS account, and must never find one.
OFFLINE := env -u AWS_PROFILE -u AWS_SESSION_TOKEN AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing \
	AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL=http://127.0.0.1:9

.PHONY: help setup postgres chromium demo console lint test test-slow sabotage pins

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 12

setup: $(VENV)/.installed node_modules/.installed ## Install the pinned tools into the checkout

$(VENV)/.installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $$(grep '^uv==' requirements-dev.txt)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements-dev.txt -e .
	touch $@

node_modules/.installed: package.json
	npm install --silent --no-audit --no-fund
	touch $@

postgres: $(VENV)/.installed ## Find PostgreSQL and PgBouncer for the tests, or install them
	@tests/install-postgres.sh $(BIN)

chromium: ## Find Chromium for the console's tests, or install it
	@tests/install-chromium.sh

demo: setup ## Run the shop on moto through duplicates, crashes, poison and an outage, and check its books
	@$(OFFLINE) $(BIN)/python -m demo

console: setup ## Open the console on the shop, with live traffic and some failures; ARGS takes --port and --no-browser
	@$(OFFLINE) $(BIN)/python -m demo.console $(ARGS)

lint: setup ## Run ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint postgres chromium ## Lint, then run the tests
	$(OFFLINE) $(BIN)/pytest -q -n $(PROCESSES) --dist worksteal

test-slow: setup postgres ## Run the exhaustive tests, which take minutes each; ARGS goes to pytest
	$(OFFLINE) $(BIN)/pytest -q -n $(PROCESSES) --dist worksteal -m slow $(ARGS)

sabotage: setup postgres ## Take out each guard in turn, and see a test fail; ARGS takes --runs and --only
	$(OFFLINE) $(BIN)/python tests/sabotage.py $(ARGS)

pins: ## Rewrite requirements-dev.txt from pyproject.toml
	$(BIN)/uv pip compile --quiet pyproject.toml --extra all --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements-dev.txt

.PHONY: synth deploy

synth: setup ## Write the shop's CloudFormation template to cdk.out; needs no Docker and no credentials
	$(OFFLINE) cdk synth --quiet

deploy: setup ## Deploy the shop with your AWS credentials; pass options to the CDK CLI in ARGS
	cdk deploy $(ARGS)

.PHONY: e2e smoke

# ministack pins another botocore than we do, so it has an environment of its own.
.venv-e2e/.installed: e2e/requirements.txt | setup
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-e2e
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-e2e/bin/python -r e2e/requirements.txt
	touch $@

e2e: setup .venv-e2e/.installed ## Deploy the shop to a local emulator with the CDK CLI, and order from it
	$(OFFLINE) $(BIN)/python -m e2e.run .venv-e2e/bin/python

smoke: setup ## Send one order through your deployed shop; pass --stack, --profile or --region in ARGS
	$(BIN)/python -m e2e.smoke $(ARGS)

.PHONY: compat

compat: setup ## Check today's code against earlier releases, installed from history; ARGS goes to pytest
	$(OFFLINE) $(BIN)/pytest -q compat $(ARGS)

.PHONY: soak rate

soak: setup postgres ## Move 5,000 messages through 100 kills, on each store; ARGS takes --store, --seeds, --messages and --kills
	$(OFFLINE) $(BIN)/python -m soak $(ARGS)

rate: setup postgres ## See five processes share one dependency's rate, while one is killed; ARGS takes --store
	$(OFFLINE) $(BIN)/python -m soak.rate $(ARGS)

.PHONY: bench bench-setup bench-pins

bench: bench-setup postgres ## Measure postroom beside its peers, and rewrite the figures; pass options in ARGS
	$(OFFLINE) $(BIN)/python -m benchmarks $(ARGS)

bench-setup: $(VENV)/.installed .venv-bench/.installed

.venv-bench/.installed: benchmarks/requirements.txt | $(VENV)/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-bench
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-bench/bin/python -r $<
	touch $@

bench-pins:
	$(BIN)/uv pip compile --quiet benchmarks/requirements.in --universal --python-version 3.11 \
		--no-header --no-annotate -o benchmarks/requirements.txt
