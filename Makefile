PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -rs -n auto --maxprocesses 4 --dist worksteal -W error::hwsim.HwsimWarning -W error::RuntimeWarning

.PHONY: demo test long exhaustive mutants engines planted operators lint format peers clients clients-oldest clients-newest bench evidence docs clean

demo: $(VENV)/.dev
	$(BIN)/python examples/wgmma_gemm.py

test: $(VENV)/.dev
	$(PYTEST) -m 'not long'

long: $(VENV)/.dev
	$(PYTEST) -m long

exhaustive: $(VENV)/.dev
	$(BIN)/python -m conformance.tricks

mutants: $(VENV)/.dev
	$(BIN)/python -m tests.ptx.oracle 10000
	$(BIN)/python -m tests.ptx.mutants

engines: $(VENV)/.dev
	for study in opcodes strays twin mutants; do $(BIN)/python -m tests.machine.compiled $$study || exit; done

planted: $(VENV)/.peers
	$(BIN)/python -m tests.fuzz.planted

operators: $(VENV)/.peers
	$(BIN)/python -m tests.frontends.opinfo

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

peers: $(VENV)/.peers

# The oldest and the newest releases that the manual names. They are large, so each set has an environment of its own.
oldest := torch==2.13.0 triton==3.6.0 tilelang==0.1.13 nvidia-cutlass-dsl==4.6.2 cuda-bindings==12.9.4
newest := torch==2.14.1 triton==3.9.0 tilelang==0.1.16 nvidia-cutlass-dsl==4.9.1 cuda-bindings==13.5.1

clients: clients-oldest clients-newest

clients-oldest clients-newest: export CUDA_HOME ?= $(wildcard /usr/local/cuda)
clients-oldest clients-newest: clients-%: build/clients-%/.installed
	. build/$@/bin/activate && for chip in sm_90 sm_100; do \
		pytest -q -rs --hwsim=$$chip examples/clients && hwsim exec --arch $$chip -- pytest -q examples/clients || exit; \
	done
	. build/$@/bin/activate && for example in examples/clients/exec/*.py; do hwsim exec python $$example || exit; done

bench: $(VENV)/.peers
	$(BIN)/python -m benchmarks

evidence: $(VENV)/.peers
	$(BIN)/python -m conformance.evidence
	$(BIN)/python -m docs.generate

docs: $(VENV)/.peers
	$(BIN)/python -m docs.generate
	$(BIN)/mkdocs build --strict --quiet

clean:
	rm -rf $(VENV) build dist site .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.dev: pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hwsim needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --editable '.[peers]'
	touch $@

# torch's CUDA build pins Triton and cuda-bindings, so those are put in afterwards.
build/clients-%/.installed: pyproject.toml Makefile
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[clients]' $(filter-out triton% cuda-bindings%,$($*))
	$(@D)/bin/python -m pip install --quiet $(filter triton% cuda-bindings%,$($*))
	touch $@
