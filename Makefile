PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
NATIVE = $(wildcard $(addprefix fastgp/_native/,*.c *.h *.pyx *.pxd *.pxi loops/*.h))
NATIVE_TESTS = $(shell grep -l instruction_set tests/test_*.py)
SOURCES = Makefile README.md pyproject.toml setup.py fastgp tests docs examples bench

.PHONY: demo test lint sanitize compilers test-clang test-oldest test-aarch64 clean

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
		"$(abspath $(BIN))/python" -m pytest -q --capture=sys $(addprefix ../../../,$(NATIVE_TESTS))

COMPILE = -O1 -std=gnu11 -Wall -Werror -c -o /dev/null
compilers:
	clang $(COMPILE) fastgp/_native/baseline.c
	clang $(COMPILE) -mavx2 -mfma fastgp/_native/avx2.c
	clang $(COMPILE) -mavx512f -mavx512dq -mfma fastgp/_native/avx512.c
	for file in baseline dispatch pool; do aarch64-linux-gnu-gcc $(COMPILE) fastgp/_native/$$file.c || exit; done

# Each other platform builds in a copy of its own, so that none sees another's objects.
copy = mkdir -p build/$@ && cd build/$@ && rm -rf $(SOURCES) && tar -C ../.. -cf - --exclude '*.so' $(SOURCES) | tar -xmf -

test-clang:
	$(copy)
	CC=clang $(MAKE) -C build/$@ test VENV=.venv

# Every lower bound in pyproject.toml becomes a pin. Those releases have wheels for Python 3.10 and 3.11.
test-oldest:
	$(copy)
	sed '/^requires/d; s/\[[a-z]*\]//g' pyproject.toml | grep -o '[a-z-]*>=[0-9.]*' | sed 's/>=/==/' > build/$@/pins.txt
	$(MAKE) -C build/$@ test VENV=.venv PIP_OPTIONS="--constraint pins.txt"

test-aarch64:
	$(copy)
	cd build/$@ && ../../.ci/on-aarch64 $(NATIVE_TESTS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: setup.py pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/built-dev: setup.py pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --editable ".[dev]"
	touch $@ $(VENV)/built

clean:
	rm -rf $(VENV) build dist *.egg-info fastgp/_native/*.so
