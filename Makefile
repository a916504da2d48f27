# Every target does its own set-up. DATA is a folder of corpora for the benchmarks: see docs/benchmarks.md.
# Ray, which the tests need, has no build for a Python newer than the one in .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
BENCH_OPTIONS := $(if $(DATA),--data $(DATA))

.PHONY: demo test bench parity installs

demo: .venv/base.installed
	$(BIN)/penwright compare --input examples/prompts.jsonl --model openai-community/gpt2 --max-new-tokens 64 \
		--strategy greedy --strategy contrastive --strategy 'sample:top_p=0.8|0.95' \
		--strategy 'calibrated:alpha=0.4|0.6' --strategy auto --report demo-report.html
	$(BIN)/penwright generate "The old lighthouse" --model openai-community/gpt2

# The tests include one that builds the wheel, and runs it in a new environment.
test: .venv/all.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 2 --dist loadfile

bench: .venv/all.installed .peers/installed
	$(BIN)/python benchmarks/decoding.py $(BENCH_OPTIONS)
	$(BIN)/python benchmarks/survey.py $(BENCH_OPTIONS)
	$(BIN)/python benchmarks/footprint.py $(BENCH_OPTIONS)
	$(BIN)/python benchmarks/batch.py $(BENCH_OPTIONS)
	$(BIN)/python benchmarks/serving.py $(BENCH_OPTIONS)
	$(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/int8.py $(BENCH_OPTIONS)
	$(BIN)/python benchmarks/metrics.py $(BENCH_OPTIONS)
	$(BIN)/python benchmarks/training.py $(BENCH_OPTIONS)
	$(BIN)/python benchmarks/cont.py $(BENCH_OPTIONS)
	$(BIN)/python benchmarks/diffusion.py

# Records transformers 4.55.4's tokens again, and checks ours against them.
parity: .venv/all.installed .peers/installed
	PYTHONPATH=tests .peers/bin/python tests/parity/record.py
	$(BIN)/pytest tests/parity

# Also installs the last commit from a git URL, and each extra on its own.
installs: .venv/all.installed
	$(BIN)/pytest tests/install -m ''

$(BIN)/pip .peers/bin/pip:
	$(PYTHON) -m venv $(dir $(@D))

.venv/base.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/all.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[parquet,train,serve,ray,images,spacy,tensorboard,dev]'
	touch $@ .venv/base.installed

.peers/installed: benchmarks/peers.txt | .peers/bin/pip
	.peers/bin/pip install --quiet --requirement $<
	touch $@
