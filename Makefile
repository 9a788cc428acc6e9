PYTHON ?= python3
RUNS ?= 4
BIN := .venv/bin
INSTALLED := .venv/.installed
TOOLS := .tools/servers
SERVERS := kubernetes-server=1.34 kubernetes-client=1.34 etcd kustomize minio-server seaweedfs=4.18 postgresql=18

.PHONY: demo test test-cluster test-images test-live images lint format docs install tools

demo: install  ## Train the bundled example
	$(BIN)/textmill run --example sentiment

test: install  ## The test suite; it needs no network
	$(BIN)/pytest -q -n 2 --dist loadgroup

test-cluster: tools install  ## The tests against real Kubernetes, S3, PostgreSQL and MLflow servers
	@# A third worker keeps two cores busy while a test waits for a server.
	$(BIN)/pytest -q -m cluster -n 3 --dist loadfile

test-images: tools install  ## Build the CPU image with podman, and run the steps in it
	$(BIN)/pytest -q -m images

test-live: install  ## Run against the KFP of a profile: make test-live CLUSTER=cluster.yaml
	@test -f "$(CLUSTER)" || { echo "Name a cluster profile: make test-live CLUSTER=cluster.yaml" >&2; exit 2; }
	LIVE_CLUSTER="$(CLUSTER)" $(BIN)/pytest -v -m live -n $(RUNS) --maxschedchunk 1 tests/live

images:  ## Build the CPU and CUDA images; docs/kubernetes.md lists the settings
	images/build $(TARGETS)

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

tools: $(TOOLS)/.installed

# The stamp holds the list, so that only a change to the list installs again.
$(TOOLS)/.installed: Makefile
	@if [ "$$(cat $@ 2>/dev/null)" != "$(SERVERS)" ]; then \
	    command -v micromamba >/dev/null || { \
	        echo "micromamba is not on PATH. The cluster tests install their servers with it, from conda-forge." >&2; \
	        echo "Install it (https://mamba.readthedocs.io), and run make again." >&2; exit 1; }; \
	    echo "Installing $(SERVERS) into $(TOOLS)"; rm -rf $(TOOLS); \
	    micromamba create --yes --quiet --root-prefix "$(CURDIR)/.tools/mamba" --prefix "$(CURDIR)/$(TOOLS)" \
	        --override-channels --channel conda-forge $(SERVERS); \
	fi
	@echo "$(SERVERS)" > $@
