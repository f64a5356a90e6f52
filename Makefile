# Each target sets up what it needs in .venv. Choose another interpreter with: make demo PYTHON=python3.15
PYTHON ?= python3
BIN := .venv/bin
TYPED := build/typed

.PHONY: demo test lint wheels

demo: .venv/core
	$(BIN)/nullsteer demo

test: .venv/tools
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# mypy cannot follow the mapping from directories to packages, so it gets a copy in the installed layout.
lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(TYPED) && mkdir -p $(TYPED)
	cp -Rp engine $(TYPED)/nullsteer && cp -Rp kernels configs $(TYPED)/nullsteer
	MYPYPATH=$(TYPED) $(BIN)/mypy -p nullsteer

# For one architecture only: make wheels ARCHITECTURES=aarch64
wheels: .venv/core
	$(BIN)/python -m pip install --quiet --disable-pip-version-check wheel
	$(BIN)/python scripts/build_wheels.py $(ARCHITECTURES)

.venv/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || { \
	  echo "nullsteer needs Python 3.15 or newer. Install it, then run: make $(MAKECMDGOALS) PYTHON=python3.15" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	touch $@

.venv/core: pyproject.toml | .venv/created
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/tools: pyproject.toml | .venv/created
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[test]'
	touch $@ .venv/core
