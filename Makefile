# Each target sets up what it needs in $(VENV).
# The preferred Python is the newest that has ROS wheels.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.demo
	if $(BIN)/python -c "import rclpy" 2>/dev/null; then $(BIN)/robust-perception demo --ros --empty-bin; \
	else $(BIN)/robust-perception demo; fi

test: $(VENV)/.test
	$(BIN)/python -m pytest $(TESTS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy robust_perception

# uv unpacks the wheels in parallel and compiles no bytecode, which takes a fraction of pip's time.
$(VENV)/.demo: setup.py requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[ros,step]'
	touch $@

$(VENV)/.test: setup.py requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[ros,step,dask,test,dev]'
	touch $@ $(VENV)/.demo
