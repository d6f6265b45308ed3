PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-slow test-frameworks lint docs demo-real

demo: .venv/installed
	$(BIN)/runtape-sdk demo

# Many tests start Python, which would compile the package each time where it may not write bytecode.
test: MARKED := not slow
test-slow: MARKED := slow
test test-slow: .venv/installed-dev
	$(BIN)/python -m compileall -q src integrations
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "$(MARKED)"

test-frameworks: | $(BIN)/python
	tests/frameworks/environments/run

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/python -m tools.reference
	$(BIN)/mkdocs build --strict

# With BASE_URL and MODEL it uses your endpoint. Without them it starts a small local model.
demo-real: .venv/installed
	$(BIN)/python examples/real_model/demo.py $(if $(BASE_URL),--base-url "$(BASE_URL)") $(if $(MODEL),--model "$(MODEL)")

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
