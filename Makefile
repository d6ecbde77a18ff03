PYTHON ?= python3
BIN := .venv/bin

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install demo test check lint pytest

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

demo: install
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

pytest: install
	$(PYTEST) -m "$(MARKS)"
