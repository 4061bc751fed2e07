PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
ONNX_BIN := .venv/onnx/bin
ONNX_SOURCE := .venv/onnx/source
# Compiling modules as they are first imported is far quicker than pip compiling them all.
INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
SELECT := not long
# No correct model may set off compile's check.
STRICT := -W error::trtcore.AccuracyWarning

.PHONY: demo test test-onnx test-install test-long test-gpu lint

demo: $(READY)
	$(BIN)/python examples/resnet50.py

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q $(STRICT) -m "$(SELECT)" -n auto --maxprocesses 8 --dist worksteal --ignore tests/installed

# In an environment of its own, with the core as a wheel: as a third party has it.
# It is built from a copy, since the main environment's install may be writing to the checkout.
test-onnx:
	mkdir -p .venv
	$(PYTHON) -m venv .venv/onnx
	rm -rf $(ONNX_SOURCE) && mkdir $(ONNX_SOURCE)
	cp -R pyproject.toml README.md LICENSE trtcore plugins $(ONNX_SOURCE)
	rm -rf $(ONNX_SOURCE)/plugins/onnx_frontend/build
	$(ONNX_BIN)/python $(INSTALL) './$(ONNX_SOURCE)[rtx]' './$(ONNX_SOURCE)/plugins/onnx_frontend[test]'
	cd plugins/onnx_frontend && OMP_NUM_THREADS=1 "$(CURDIR)/$(ONNX_BIN)/pytest" -q $(STRICT) -m "$(SELECT)"

# Downloads other TensorRT releases, and installs trtcore outside the checkout. Each file has a worker.
test-install: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m "$(SELECT)" -n 3 --dist loadfile tests/installed

test-long:
	$(MAKE) SELECT=long test test-onnx test-install

test-gpu:
	$(PYTHON) -m venv .venv/gpu
	.venv/gpu/bin/python $(INSTALL) --editable '.[dev,gpu-tests]'
	PATH="$(CURDIR)/.venv/gpu/bin:$$PATH" .ci/gpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=plugins/onnx_frontend $(BIN)/lint-imports

$(READY): pyproject.toml
	mkdir -p .venv  # venv fails if test-onnx makes this folder at the same moment
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	touch $@
