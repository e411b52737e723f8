PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --dist=worksteal

# An install copies the grammar, so it is redone when either of these changes.
INSTALLED_FROM := pyproject.toml grammar/dia.lark
EXTRAS.run :=
EXTRAS.test := [test]
EXTRAS.bench := [bench]

.PHONY: demo test test-types lint bench fuzz gallery test-models test-gpu extension

demo: .venv/installed-run
	$(BIN)/dia run examples/sphere.dia

# The tests start many processes, each of which would otherwise compile the source again.
test test-types: export PYTHONDONTWRITEBYTECODE :=

test: .venv/installed-test
	$(PYTEST)

test-types: .venv/installed-test
	$(PYTEST) --typeguard-packages=dia,dia_runtime

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/dia fmt --check examples dsl
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/further.py
	$(BIN)/python benchmarks/gpt2.py
	$(BIN)/python benchmarks/inside.py
	$(BIN)/python benchmarks/editor.py

fuzz: .venv/installed-test
	$(BIN)/python tests/fuzz/run.py

gallery: .venv/installed-run
	grep -E '^(dia |    --)' docs/gallery.md | sed 's|^dia|$(BIN)/dia|; s|--plot |--plot docs/images/|' | sh -e
	$(BIN)/python docs/images/shrink.py

test-models: .venv/installed-test
	$(BIN)/python -m pytest -m models

test-gpu: .venv/installed-test
	$(PYTEST) -m gpu

extension:
	mkdir -p dist
	cd editors/vscode && npm install --no-package-lock && npm run package -- --out ../../dist/dia.vsix

.venv/installed-%: $(INSTALLED_FROM) | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.$(EXTRAS.$*)'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "dia needs Python 3.11 or later, and $(PYTHON) is $$($(PYTHON) --version 2>/dev/null || echo 'not found')."; \
	  echo "Name another one, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; exit 1; } >&2
	$(PYTHON) -m venv .venv
