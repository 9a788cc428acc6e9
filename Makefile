PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint format docs install

demo: install  ## Train the bundled example
	$(BIN)/textmill run --example sentiment

test: install  ## The test suite; it needs no network
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: install  ## ruff, mypy and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# import-linter needs the three folders laid out as they are installed.
	rm -rf build/layout && mkdir -p build/layout && cp -R textmill pyproject.toml build/layout/
	cp -R components pipelines build/layout/textmill/
	cd build/layout && ../../$(BIN)/lint-imports --no-cache --no-logo

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: install  ## Regenerate the config reference
	$(BIN)/python docs/generate_config.py

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "textmill needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
