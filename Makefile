PYTHON ?= python3
PYTEST_FLAGS ?= -n auto

BIN := .venv/bin
VENV := .venv/installed
TARGET := $(or $(CARGO_TARGET_DIR),target)
LOCAL := PYTHONPATH=tests $(BIN)/python -m
TYPED = $(shell find . \( -name '.?*' -o -path ./target -o -path ./tests \) -prune -o -name '*.py' -print)

# Nothing here may reach AWS, whatever credentials the shell holds.
export AWS_ENDPOINT_URL := http://127.0.0.1:9
export AWS_ACCESS_KEY_ID := dummy
export AWS_SECRET_ACCESS_KEY := dummy
export AWS_EC2_METADATA_DISABLED := true
export SAM_CLI_TELEMETRY := 0
export DO_NOT_TRACK := 1
unexport AWS_PROFILE AWS_SESSION_TOKEN

.PHONY: test lint build demo sandbox bench simulate mutants

test: lint
	cargo test --locked
	cargo build --bins --locked
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: $(VENV)
	cargo fmt --check
	cargo clippy --all-targets --locked -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(if $(TYPED),$(BIN)/mypy --strict $(TYPED))
	$(BIN)/cfn-lint template.yaml spoke.yaml

build:
	cargo build --bins --locked

demo: build $(VENV)
	@$(LOCAL) local.demo

sandbox: build $(VENV)
	@$(LOCAL) local.sandbox $(ARGS)

bench: $(VENV)
	cargo build --bins --locked --release
	@LBSYNC_BINARIES="$(TARGET)/release" $(LOCAL) local.bench $(ARGS)

simulate:
	LBSYNC_SEEDS=100000 cargo test --locked --lib --config 'profile.dev.package.lbsync.opt-level=3' simulation::every_seed -- --nocapture

mutants:
	@PYTHONPATH=tests $(PYTHON) -m local.mutants $(ARGS)

# Cleared first, so that a requirement that was dropped does not linger.
$(VENV): tests/requirements.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r $<
	touch $@
