PYTHON ?= python3
VENV ?= .venv
AGENTS ?= .cache/agents
BIN := $(VENV)/bin
PROTOC = $(BIN)/python -m grpc_tools.protoc -Iprotos \
	--plugin=protoc-gen-mypy=$(BIN)/protoc-gen-mypy --plugin=protoc-gen-mypy_grpc=$(BIN)/protoc-gen-mypy_grpc \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) protos/ctgapi/v1/*.proto

.PHONY: demo test test-agents streams lint stubs diagrams bench

demo: $(VENV)/.installed
	$(BIN)/python docs/examples/demo.py

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n 4 $(PYTEST_FLAGS)

test-agents: $(VENV)/.installed-test $(AGENTS)/.installed
	CTG_TEST_AGENTS=$(abspath $(AGENTS))/bin $(BIN)/pytest -q -n 3 tests/real_agents $(PYTEST_FLAGS)

streams: $(VENV)/.installed $(AGENTS)/.installed
	CTG_TEST_AGENTS=$(abspath $(AGENTS))/bin PYTHONPATH=tests $(BIN)/python tests/real_agents/record_streams.py

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call PROTOC,$$fresh) && \
		diff -r -x '*.proto' -x __init__.py -x __pycache__ "$$fresh/ctgapi/v1" protos/ctgapi/v1 && \
		echo "The stubs match the protos."

stubs: $(VENV)/.installed-lint
	$(call PROTOC,protos)

diagrams: $(VENV)/.installed
	$(BIN)/python -c 'from ctgd.delegation.isolated.tables import page; print(page(), end="")' > docs/isolated-states.md

bench: $(VENV)/.installed
	$(BIN)/python tests/bench/bench.py

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

$(AGENTS)/.installed: tests/real_agents/install.sh
	tests/real_agents/install.sh $(AGENTS)
	touch $@
