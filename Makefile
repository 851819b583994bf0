PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test lint docs reference benchmark gpu-check kaldi oracles

install: .venv/installed

# pip would compile on one core, and the packages' own tests too. As there, a file that cannot be
# compiled, such as one for a newer Python, is no error.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt \
	  --editable '.[onnx,server,slurm,transformers,test,lint,docs]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/' .venv/lib src || true
	touch $@

demo: install
	$(BIN)/snakemake --cores all

# Hundreds of jobs import the library, so it is compiled even where Python is told not to.
# One worker more than there are cores, since the Slurm and interruption tests mostly wait.
test: install
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $$(($$(nproc) + 1)) --maxprocesses 8 \
	  --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/snakefmt --check Snakefile rules
	$(BIN)/snakemake --lint
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

reference: install
	$(BIN)/python -m xvecflow.config.reference config

# make benchmark [CORPUS=DIR] [OPTIONS='--runs 5 --stages train extract --scale 2']
benchmark: install oracles
	@command -v nnet3-xvector-compute >/dev/null || $(MAKE) --no-print-directory --silent kaldi
	PYTHONPATH=benchmarks $(BIN)/python -m speed $(if $(CORPUS),--corpus "$(CORPUS)") $(OPTIONS)

# make gpu-check [OPTIONS='--networks tdnn']
gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py results/gpu-check $(OPTIONS)

# Other toolkits' code and some published weights, which only the tests and benchmarks use.
oracles: .oracles/fetched

.oracles/fetched: $(addprefix tests/pretrained/,fetch_oracles.py oracles.txt weights.sha256) \
  | .venv/installed
	$(BIN)/python $< .oracles
	touch $@

# Kaldi's programs, which only the tests and benchmarks use.
kaldi: .kaldi/bin/nnet3-xvector-compute

.kaldi/bin/nnet3-xvector-compute:
	@command -v micromamba >/dev/null || { echo "Kaldi is installed with micromamba, which is not" \
	  "on PATH. Install it (https://mamba.readthedocs.io), or put Kaldi's programs on PATH." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.kaldi --channel conda-forge 'kaldi=5.5.1172=cpu*'
