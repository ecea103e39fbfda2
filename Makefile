PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: lab test test-gpu test-windows test-arm test-front-ends benchmark-gpu check notebooks

# Opens a copy of the course, so that your edits and outputs stay out of the repository.
lab: $(VENV)/installed
	$(BIN)/labkit lab $(ARGS)

test: $(VENV)/installed-test
	$(BIN)/pytest $(ARGS)

# The CUDA tests, which `make test` emulates where there is no GPU. This fails without one.
test-gpu: $(VENV)/installed-test
	$(BIN)/pytest --gpu -m cuda tests $(ARGS)

# The panel and the GUI in Notebook 7 and in other versions of JupyterLab and ipykernel.
test-front-ends: $(VENV)/installed-test
	$(BIN)/pytest tests/front_ends/slow.py $(ARGS)

# Under Wine and qemu. docs/platforms.md says what they need.
test-windows test-arm:
	.ci/python-on $(@:test-%=%) -m pytest $(or $(ARGS),tests/compiler tests/lang tests/runtime tests/profiling)

benchmark-gpu: $(VENV)/installed-test
	$(BIN)/python benchmarks/gpu.py $(ARGS)

check: $(VENV)/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Refreshes the committed outputs at full size. Run it on a quiet machine.
notebooks: $(VENV)/installed
	PYTHONWARNINGS="error:The lesson expects another result" \
	$(BIN)/jupyter nbconvert --to notebook --execute --inplace --coalesce-streams \
		--ExecutePreprocessor.timeout=600 \
		--ExecutePreprocessor.store_widget_state=False \
		--ExecutePreprocessor.record_timing=False \
		notebooks/*/*.ipynb

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[test]"
	touch $(VENV)/installed $@
