PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-real bench

demo: .venv/installed
	$(BIN)/python docs/demo.py

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q core plugin reports  # once, and not in each process of a test
	$(BIN)/pytest -q -n 4 --dist worksteal

# make test-real URL=http://127.0.0.1:8000, and any other server of docs/workloads.md
SERVERS := URL TOOLS_URL EMBEDDINGS_URL IMAGES_URL
test-real: .venv/installed-dev
	$(if $(strip $(foreach name,$(SERVERS),$($(name)))),,$(error Name a server: URL=http://...))
	$(foreach name,$(SERVERS) MODEL ADAPTER,LOCUST_LLM_REAL_$(name)="$($(name))") \
		$(BIN)/pytest -v -s -rs tests/real

# make bench ARGS="--peers DIR --tokenizer DIR"
bench: .venv/installed-dev
	$(BIN)/python benchmarks/bench.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@ .venv/installed
