PYTHON ?= python3
PEERS ?= $(HOME)/.cache/lambdapath-peers
BIN := .venv/bin
NATIVE := CMakeLists.txt $(wildcard native/*/*)
RESULTS := build/benchmarks

.PHONY: demo test lint sanitize figures benchmark

demo: .venv/built
	$(BIN)/lambdapath demo

test: .venv/dev
	$(BIN)/python -m pytest -q

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A sanitized copy of the package goes in an environment of its own, so the ordinary build stays as it is.
sanitize:
	$(PYTHON) -m venv .venv-sanitize
	.venv-sanitize/bin/pip install -q ".[dev]" -C build-dir=build/sanitize -C cmake.define.LAMBDAPATH_SANITIZE=ON -C install.strip=false
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		.venv-sanitize/bin/python -m pytest -q --capture=sys $(addprefix tests/,designs families solver problem selection inputs)

figures: .venv/built
	$(BIN)/lambdapath demo --plot docs/images/path.png

benchmark: .venv/dev $(PEERS)/installed
	mkdir -p $(RESULTS)
	$(BIN)/python benchmarks/race.py --peers $(PEERS) --output $(RESULTS)/race.json
	$(BIN)/python benchmarks/tables.py $(RESULTS)/race.json docs/images/speed.png > $(RESULTS)/race.md
	$(BIN)/python benchmarks/scaling.py > $(RESULTS)/scaling.md
	$(BIN)/python benchmarks/out_of_core.py --dask-glm $(PEERS)/dask-glm/bin/python > $(RESULTS)/out_of_core.md
	cat $(RESULTS)/*.md

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dask,dev]"
	touch .venv/built $@

# The peers conflict with each other over NumPy, so each Python one gets an environment.
$(PEERS)/installed:
	micromamba create -y -p $(PEERS)/r -c conda-forge r-glmnet r-jsonlite r-survival
	for peer in adelie glum dask-glm; do $(PYTHON) -m venv $(PEERS)/$$peer && $(PEERS)/$$peer/bin/pip install -q $$peer || exit 1; done
	touch $@
