PYTHON ?= python3
SONG ?= fixtures/song
BIN := .venv/bin

.PHONY: demo test lint bench fixtures clean

demo: .venv/installed
	$(BIN)/iss-encode fixtures/song -fo build/demo/song.iss
	$(BIN)/iss-decode fixtures/song/mixture.flac build/demo/song.iss -fo build/demo/stems

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python tools/benchmarks/bench.py "$(SONG)"

fixtures: .venv/installed-dev
	$(BIN)/python tools/make_fixtures.py

clean:
	rm -rf .venv build *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/installed $@
