PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
NATIVE = $(wildcard $(addprefix fastgp/_native/,*.c *.h *.pyx *.pxd *.pxi loops/*.h))

.PHONY: demo test lint clean

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/built-dev
	$(BIN)/python -m pytest -q

lint: $(VENV)/built-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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
