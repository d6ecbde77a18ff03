PYTHON ?= python3
BIN := .venv/bin

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 2 --dist loadfile --no-loadscope-reorder
SITE := NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

.PHONY: install demo test check lint pytest docs

install: .venv/installed

# The pip that comes with Python 3.11 takes 40% longer to install all this.
$(BIN)/python:
	$(PYTHON) -m venv --upgrade-deps .venv

# The demo needs none of the extras.
.venv/installed-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ .venv/installed-core

demo: .venv/installed-core
	$(BIN)/dermtail demo

# mypy runs beside the tests, which leave a core idle while they wait for other processes.
test: install
	$(MAKE) --jobs 2 lint pytest

check: install
	$(MAKE) --jobs 2 lint pytest MARKS="not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(SITE)

pytest: install
	$(PYTEST) -m "$(MARKS)"

docs: install
	$(SITE)
