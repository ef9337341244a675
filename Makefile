# Each target sets up what it needs in .venv. It takes Python 3.14 or later, make and a C compiler.
#
#   make demo       pronounce a sample; or TEXT="your own words", and DEVICE=cuda for the GPU
#   make test       the tests; with DEVICE=cuda, after installing what those of the GPU need
#   make bench      the CPU benchmark, beside PyTorch, ONNX Runtime and OpenVINO
#   make leakcheck  check that every cuDNN handle is released
#   make sanitize   the tests of the C and Cython code under GCC's sanitizers
#   make lint       ruff, cython-lint and mypy
#   make build      only compile, after which .venv/bin/python can import rnnkit
#   make clean      remove .venv and all that was built
#
# ARGS goes to the target's program, as in: make bench ARGS="--threads 1 --rows tts lm"
# PYTHON picks the interpreter. CUDA=12 picks those GPU libraries, which cannot share a .venv with the tests' PyTorch.

PYTHON ?= python3
DEVICE ?= cpu
CUDA ?= 13
override TEXT := $(value TEXT)
export TEXT

VENV := .venv
BIN := $(VENV)/bin
FOR_DEVICE := $(if $(filter cuda%,$(DEVICE)),$(VENV)/has-cu$(CUDA))
SOURCES := setup.py $(shell find pyx include $(wildcard cuda_src))

.PHONY: demo test bench leakcheck sanitize lint build clean
.NOTPARALLEL:

demo: build $(FOR_DEVICE)
	$(BIN)/python examples/pronounce.py --device $(DEVICE) $(ARGS) -- $${TEXT:+"$$TEXT"} </dev/null

test: build $(VENV)/has-test $(FOR_DEVICE)
	$(BIN)/python -m pytest $(ARGS)

bench: build $(VENV)/has-bench
	$(BIN)/python -m benchmarks.cpu $(ARGS)

leakcheck: build $(VENV)/has-cu$(CUDA)
	$(BIN)/python -m benchmarks.leakcheck $(ARGS)

sanitize: $(VENV)/has-build $(VENV)/has-test
	.ci/sanitize $(BIN)/python

lint: $(VENV)/has-build $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(BIN):$$PATH" cython-lint pyx pyx/*.pxi
	$(BIN)/mypy

build: build/done

clean:
	rm -rf .venv build dist *.egg-info rnnkit/_vendor rnnkit/_native/*.so

# Built in place, not by pip, so that only what changed is compiled again.
build/done: $(VENV)/has-build $(SOURCES)
	$(BIN)/python setup.py --quiet build_ext --inplace
	pwd > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/rnnkit.pth"
	touch $@

# Installs one of pyproject.toml's extras, or for has-build the requirements of the build.
$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -c 'import tomllib; p = tomllib.load(open("$<", "rb")); \
	  print(*dict(p["project"]["optional-dependencies"], build=p["build-system"]["requires"])["$*"], sep="\n")' > $@.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement $@.txt
	mv $@.txt $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("PYTHON: expected 3.14 or later, got " + sys.version)'
	$(PYTHON) -m venv $(VENV)
