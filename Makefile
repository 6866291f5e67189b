PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test test-quick setup lint docs

# Pass flags as in: make train FLAGS=--env_type=CartPole-v1
train: .venv/.core
	$(BIN)/python train.py $(FLAGS)

test: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-quick: setup
	$(BIN)/python -m pytest -n 2 --dist worksteal -m quick

setup: .venv/.dev

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.core
	$(BIN)/python -m tfrl.cli.reference > docs/flags.md
	$(BIN)/python -m tfrl.cli.compatibility_page > docs/compatibility.md

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[dev]"
	touch $@ .venv/.core
