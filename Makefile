PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
COMMIT ?= $(shell git rev-parse HEAD 2>/dev/null || echo 0)

# The tests start many processes, and without a cache each would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint docs bench bench-short clean

demo: $(READY)
	$(BIN)/fedweave demo

test: lint
	$(BIN)/pytest -q -n auto --dist loadgroup --slow-share $(COMMIT)

test-all: lint
	$(BIN)/pip install -q -c constraints.txt -e ".[tensorboard,mlflow]"
	$(BIN)/pytest -q -n auto --dist loadgroup

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The pages that are generated from the code.
docs: $(READY)-dev
	cd tests && ../$(BIN)/python -m support.pages

# Takes hours. `make bench ONLY=ratings` runs one section of docs/results.md.
bench: $(READY)-dev
	$(BIN)/python benchmarks/reproduce.py $(ONLY)

# The main claims, with few seeds and small cases, in under 20 minutes on two cores.
bench-short: $(READY)-dev
	$(BIN)/python benchmarks/reproduce.py --short $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(READY): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(READY)-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[dev,chem,dp,flare,large,serve,onnx]"
	touch $@ $(READY)

clean:
	rm -rf .venv build dist
