# Each target creates the environment that it needs. `make PYTHON=python3.12 test` picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test test-floor lint docs bench constraints

run: $(VENV)/installed
	$(BIN)/eqlayers $(ARGS)

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -q $(ARGS)

# The library's own tests on the oldest torch, with the rsl_rl of Isaac Lab 2.3. This torch takes several GB.
FLOOR ?= .venv-floor
test-floor:
	$(PYTHON) -m venv $(FLOOR)
	$(FLOOR)/bin/python -m pip install --quiet torch==2.7.0 'numpy<2' --editable '.[onnx]' pytest pytest-xdist \
		'tensordict<0.11' tensorboard GitPython 'stable-baselines3<2.8'
	$(FLOOR)/bin/python -m pip install --quiet --no-deps rsl-rl-lib==3.1.2
	OMP_NUM_THREADS=1 $(FLOOR)/bin/pytest -n 2 -q --ignore tests/experiments $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy eqlayers experiments

docs: $(VENV)/installed
	$(BIN)/zensical build --strict

# Without their dependency lists, which would pull in escnn's Fortran package.
bench: $(VENV)/installed
	$(INSTALL) --no-deps symm-learning==0.8.1 cuequivariance==0.14.0 cuequivariance-torch==0.14.0
	$(BIN)/eqlayers study=speed $(ARGS)

# Needs uv. Add ARGS=--upgrade to move to newer releases.
constraints:
	printf '%s\n' torch==2.13.0 'numpy>=2.1; python_version >= "3.13"' | \
		uv pip compile --quiet --universal --python-version 3.10 --no-header --no-annotate \
		--extra dev pyproject.toml - --output-file constraints.txt $(ARGS)

# escnn goes in without py3nj, which needs a Fortran compiler, and only where lie_learn has a wheel.
$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps 'escnn==1.0.11; python_version < "3.13"'
	touch $@
