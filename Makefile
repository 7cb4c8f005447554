PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
STUBS := proto/lrpilot/v1

.PHONY: demo test lint bench stubs

demo: $(VENV)/.sim
	$(BIN)/lrpilot demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@# The linter finds all six source folders only once lrpilot has been imported.
	$(BIN)/python -c 'import lrpilot, importlinter.cli as linter; linter.lint_imports_command()'

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

# Stubs from this old compiler load on protobuf 4.25 and everything since. It needs Python 3.12
# or older, and an environment of its own.
stubs: .venv-stubs/.ready
	.venv-stubs/bin/python -m grpc_tools.protoc -I proto \
		--python_out=proto --pyi_out=proto --grpc_python_out=proto $(STUBS)/service.proto

$(VENV)/.sim $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv-stubs/.ready:
	$(PYTHON) -m venv .venv-stubs
	.venv-stubs/bin/python -m pip install --quiet grpcio-tools==1.62.3
	touch $@
