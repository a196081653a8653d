PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
NATIVE = $(wildcard $(addprefix fastgp/_native/,*.c *.h *.pyx *.pxd *.pxi loops/*.h))

.PHONY: demo test lint sanitize clean

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/built-dev
	$(BIN)/python -m pytest -q

lint: $(VENV)/built-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Builds a checked copy, and runs on it the tests that cover each instruction set. It needs GCC on Linux.
sanitize: $(VENV)/built-dev
	FASTGP_SANITIZE=1 $(BIN)/python -m pip install --quiet --no-deps --upgrade --target build/sanitize/site .
	cd build/sanitize/site && PYTHONPATH="$$PWD" ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		"$(abspath $(BIN))/python" -m pytest -q --capture=sys $$(grep -l instruction_set ../../../tests/test_*.py)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: setup.py pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/built-dev: setup.py pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/built

clean:
	rm -rf $(VENV) build dist *.egg-info fastgp/_native/*.so
