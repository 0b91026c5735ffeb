PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python
# Stamp files: an empty venv, the product in it, and the development tools too.
VENV := .venv/.python-$(PYTHON_VERSION)
INSTALLED := .venv/.installed
READY := .venv/.ready
MICROPYTHON := .cache/micropython/bin
PYTEST := $(BIN)/pytest -n auto --dist loadscope

.PHONY: demo test coverage lint lint-js test-install test-micropython test-arm test-stacks test-platforms \
	test-windows test-boot test-kill fuzz bench translations kernels

demo: $(INSTALLED)
	$(BIN)/cork demo

# All tests, or as `make test TESTS=tests/shared/core`.
test: kernels
	$(PYTEST) $(TESTS)

coverage: kernels
	$(PYTEST) --cov --cov-report=term --cov-report=html $(TESTS)

# The kernels are compiled once here, rather than in each of the tests' processes.
kernels: $(READY)
	$(BIN)/cork-rig check --software

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-js: node_modules/.package-lock.json
	npm run --silent check

test-install:
	tools/test-install.sh 3.15

test-micropython: $(READY) $(MICROPYTHON)/micropython
	PATH="$(CURDIR)/$(MICROPYTHON):$$PATH" $(BIN)/pytest tests/shared/core/test_micropython.py

test-arm: $(READY)
	tools/test-arm.sh

test-stacks: $(READY)
	tools/test-stacks.sh

test-platforms: $(READY)
	tools/test-platforms.sh

test-windows: $(READY)
	tools/test-windows.sh

test-boot: $(READY)
	tools/boot/build-image.sh
	$(BIN)/python -m tools.boot

test-kill: $(READY)
	$(BIN)/python -m tools.kill_rig

fuzz: $(READY)
	$(BIN)/python -m tools.fuzz

# On synthetic cork, or as `make bench DATASET=my-corks`. OPTIONS=--help lists the rest.
bench: $(READY)
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m tools.benchmarks $(if $(DATASET),"$(DATASET)") $(OPTIONS)

translations: $(READY)
	$(BIN)/python tools/translations.py

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --engine-strict --no-audit --no-fund

$(MICROPYTHON)/micropython:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(dir $(MICROPYTHON))" --channel conda-forge micropython

$(VENV):
	@python=$$(tools/find-python.sh $(PYTHON_VERSION)) && "$$python" -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check 'uv>=0.14'
	@touch $@

# The installer's files are copied into the venv, even by an editable install.
$(INSTALLED): $(VENV) pyproject.toml tools/install-pi.sh $(wildcard tools/pi/*)
	$(INSTALL) --reinstall-package corkgrade --editable .
	@touch $@

$(READY): $(INSTALLED) tools/driver-requirements.txt
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps --requirement tools/driver-requirements.txt
	@touch $@
