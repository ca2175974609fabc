# Every target sets up .venv first, so each works in a fresh clone.
PYTHON ?= python3
BIN := .venv/bin
# uv does not read pip's configuration. Where that is needed, run `make INSTALLER=pip`.
INSTALLER ?= uv pip
INSTALL := VIRTUAL_ENV="$(CURDIR)/.venv" $(BIN)/$(INSTALLER) install
TOOLS := .venv/.tools
BUILT := .venv/.built
READY := .venv/.ready
# cython-lint looks for pycodestyle on the path.
export PATH := $(CURDIR)/$(BIN):$(PATH)
# uv installs no bytecode. If none could be stored, each process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE
FUZZ_SECONDS ?= 600
# Tests spend much of their time waiting for servers. Each process starts its own.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-all test-packages lint bench bench-full bench-setup fuzz

demo: $(BUILT)
	$(BIN)/fastcass demo

test: $(READY)
	$(PYTEST) -m "not slow" --cov

test-all: $(READY)
	$(PYTEST)
	$(PYTEST) tests/integration --cassandra 4.1 -m "not vectors and not slow" \
		--ignore tests/integration/test_local_server.py --ignore tests/integration/test_demo.py
	$(PYTEST) tests/integration/test_faults.py tests/integration/test_mistakes.py --cassandra 4.1 -m slow

test-packages: $(BUILT)
	$(BIN)/python -m tools.check_packages $(ARGS)

lint: $(READY)
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/cython-lint csrc
	$(BIN)/lint-imports --no-cache

bench: $(READY)
	$(BIN)/python -m bench $(ARGS)

bench-full: $(READY)
	$(BIN)/python -m bench --full $(ARGS)

bench-setup: $(READY)
	$(BIN)/python -m bench --set-up $(ARGS)

fuzz: $(READY)
	for target in frames types rows packs merges components; do $(BIN)/python -m fuzz $$target $(FUZZ_SECONDS) || exit; done

$(TOOLS):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"fastcass needs Python 3.11 or later: name one, as in `make demo PYTHON=python3.12`.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1" uv
	touch $@

$(BUILT): $(TOOLS) pyproject.toml setup.py $(wildcard csrc/* csrc/sstable/*)
	$(INSTALL) --editable ".[demo]"
	touch $@

$(READY): $(TOOLS) pyproject.toml | $(BUILT)
	$(INSTALL) --group dev
	touch $@
