PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
OLD_RUNTIME := build/tflite-runtime

.PHONY: setup demo test test-quick lint constraints

setup: $(READY)

# Without compiled bytecode, importing TensorFlow takes twice as long.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "edgefed needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/edgefed demo

# What a 32-bit Pi runs plans on. It has wheels for Python 3.11 alone; without that, its test is skipped.
$(OLD_RUNTIME)/complete: | $(READY)
	-$(BIN)/uv venv --quiet --clear --no-python-downloads --python 3.11 $(OLD_RUNTIME) && \
		$(BIN)/uv pip install --quiet --python $(OLD_RUNTIME)/bin/python \
			tflite-runtime==2.14.0 numpy==1.26.4 msgspec && touch $@

# This includes tests/firmware, which `make -C firmware_esp32 test` runs alone.
test: setup $(OLD_RUNTIME)/complete
	$(BIN)/pytest -n 2 --dist loadgroup --durations 20

# Leaves out the tests marked slow: those that start TensorFlow, a server, a browser or an emulator.
test-quick: setup
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Run this after changing a dependency in pyproject.toml.
constraints:
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt
