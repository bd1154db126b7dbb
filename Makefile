PYTHON ?= python3
BIN := .venv/bin

ROWS ?= study training growth step gpu boxes scoring export commands overhead selection analysis loading tracking two_stage

.PHONY: demo test test-slow test-cluster lint bench install

demo: install
	$(BIN)/ablate run demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 3 --dist loadfile

test-slow: install
	$(BIN)/python -m pytest -m slow

test-cluster: install
	$(BIN)/python -m pytest -m cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install .venv/peers/installed
	set -e; for row in $(ROWS); do echo; echo "## $$row"; $(BIN)/python benchmarks/bench_$$row.py; done

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

# Peers that cannot be our dependencies. They borrow our torch, so that both sides run the same build.
.venv/peers/installed: | install
	$(BIN)/python -m venv .venv/peers
	realpath .venv/lib/*/site-packages > "$$(echo .venv/peers/lib/*/site-packages)/ours.pth"
	.venv/peers/bin/python -m pip install ultralytics trackers
	touch $@
