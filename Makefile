# Needs only Python 3.11 or later. Everything is installed into .venv. See docs/development.md.

NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell for each in python3 python3.13 python3.12 python3.11 python; do \
	$$each $(NEW_ENOUGH) && echo $$each && exit; done; echo python3)
KAFKA_PORT ?= 9092
# Many tests wait on a broker or a clock, so one more than two cores pays.
JOBS ?= 3
BIN = .venv/bin
INSTALLED = .venv/installed

.PHONY: help demo test lint kafka install constraints

help:
	@echo "make demo    a simulated cluster beside this machine's metrics, with the dashboard"
	@echo "make test    the tests"
	@echo "make lint    ruff, mypy and import-linter"
	@echo "make kafka   a local Kafka broker, to try the distributed form (needs Java 17 and Maven)"

demo: $(INSTALLED)
	$(BIN)/gpulens up --demo $(ARGS)

test: $(INSTALLED)
	PATH="$(CURDIR)/.cache/kubernetes/bin:$$PATH" \
		$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

kafka: $(INSTALLED)
	@$(BIN)/python -P tests/support/broker.py --port $(KAFKA_PORT)

install: $(INSTALLED)

# Keeps the pins that still fit. `make constraints ARGS=--upgrade` moves them all.
constraints: | $(BIN)/pip
	$(BIN)/pip install --quiet --upgrade --target .cache/uv uv
	.cache/uv/bin/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command "make constraints" --output-file constraints.txt $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing gpulens into .venv; the first time takes a minute or two."
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[dev]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) $(NEW_ENOUGH) || { \
		echo "gpulens needs Python 3.11 or later, but $(PYTHON) gives: $$($(PYTHON) --version 2>&1)"; \
		echo "Install a newer one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3.11"; \
		exit 2; } >&2
	$(PYTHON) -m venv .venv
