PYTHON ?= python3
PEERS ?= $(HOME)/.cache/lambdapath-peers
BIN := .venv/bin
NATIVE := CMakeLists.txt $(wildcard native/*/*)
KERNEL_TESTS := tests/designs tests/families tests/solver
RESULTS := build/benchmarks

.PHONY: test-lowest test-arm test-clang test-portable demo test lint sanitize figures benchmark benchmark-gpu prices

demo: .venv/built
	$(BIN)/lambdapath demo

test: .venv/dev
	$(BIN)/python -m pytest -q

# Every ">=" among the dependencies becomes "==", in an environment of its own.
test-lowest:
	$(PYTHON) -m venv build/lowest
	$(PYTHON) -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*p['dependencies'], *p['optional-dependencies']['dask'], sep='\n')" | sed 's/>=/==/' > build/lowest/pins.txt
	build/lowest/bin/pip install -q -r build/lowest/pins.txt ".[dask,test]"
	build/lowest/bin/python -m pytest -q

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# $(call build_apart,NAME,FLAGS) copies the package to build/NAME, with kernels built by those CMake flags. The ordinary
# build stays as it is. `python -S` and PYTHONPATH then get past the editable install.
define build_apart
	$(BIN)/pip install -q cmake ninja nanobind
	PATH="$(CURDIR)/$(BIN):$$PATH" cmake -S . -B build/$(1)/cmake -G Ninja -DCMAKE_BUILD_TYPE=RelWithDebInfo \
		-DCMAKE_CXX_FLAGS_RELWITHDEBINFO= -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python \
		-Dnanobind_DIR="$$($(BIN)/python -m nanobind --cmake_dir)" $(2)
	$(BIN)/cmake --build build/$(1)/cmake
	rm -rf build/$(1)/lambdapath && cp -R src/lambdapath build/$(1) && rm -f build/$(1)/lambdapath/*.so
	$(BIN)/cmake --install build/$(1)/cmake --prefix build/$(1)
endef
SITE = $$($(BIN)/python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
test_apart = PYTHONPATH="build/$(1):$(SITE)" $(BIN)/python -S -m pytest -q

sanitize: .venv/dev
	$(call build_apart,sanitize,-DLAMBDAPATH_SANITIZE=ON)
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		$(call test_apart,sanitize) --capture=sys $(KERNEL_TESTS) $(addprefix tests/,problem selection inputs)

test-clang: .venv/dev
	$(call build_apart,clang,-DCMAKE_CXX_COMPILER=clang++)
	$(call test_apart,clang) $(KERNEL_TESTS)

test-portable: .venv/dev
	$(call build_apart,portable,-DCMAKE_CXX_FLAGS=-DLAMBDAPATH_PORTABLE -DLAMBDAPATH_VARIANTS=baseline)
	$(call test_apart,portable) $(KERNEL_TESTS)

ARM := $(CURDIR)/build/arm
test-arm: .venv/dev $(ARM)/python
	$(call build_apart,arm,-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DPython_EXECUTABLE=$(ARM)/python)
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=$(ARM):$(ARM)/site $(ARM)/python -m pytest -q tests/designs

# An Arm Python with the dependencies, behind a script that emulates it.
$(ARM)/python: pyproject.toml | $(BIN)/pip
	rm -rf $(ARM)/env $(ARM)/site
	micromamba create -q -y -p $(ARM)/env --platform linux-aarch64 --no-pyc -c conda-forge python=3.11
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > $(ARM)/requirements.txt
	$(BIN)/pip install -q --target $(ARM)/site --python-version 3.11 --only-binary :all: \
		$(foreach glibc,2014 _2_24 _2_26 _2_27 _2_28,--platform manylinux$(glibc)_aarch64) -r $(ARM)/requirements.txt hypothesis pytest
	printf '#!/bin/sh\nexec qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu $(ARM)/env/bin/python "$$@"\n' > $@
	chmod +x $@

figures: .venv/dev
	$(BIN)/lambdapath demo --plot docs/images/path.png
	mkdir -p build && $(BIN)/python -m pytest -q "tests/test_docs.py::test_examples[tutorials.md]" --basetemp build/figures
	cp build/figures/*0/visits.png build/figures/*0/relapse.png docs/images

benchmark: .venv/dev $(PEERS)/installed
	mkdir -p $(RESULTS)
	$(BIN)/python benchmarks/race.py --peers $(PEERS) --output $(RESULTS)/race.json
	$(BIN)/python benchmarks/tables.py $(RESULTS)/race.json docs/images/speed.png > $(RESULTS)/race.md
	$(BIN)/python benchmarks/scaling.py > $(RESULTS)/scaling.md
	$(BIN)/python benchmarks/out_of_core.py --dask-glm $(PEERS)/dask-glm/bin/python > $(RESULTS)/out_of_core.md
	$(BIN)/python benchmarks/terms.py --peers $(PEERS) > $(RESULTS)/terms.md
	$(BIN)/python benchmarks/memory.py > $(RESULTS)/memory.md
	$(BIN)/python benchmarks/honesty.py > $(RESULTS)/honesty.md
	$(BIN)/python benchmarks/judging_cost.py > $(RESULTS)/judging_cost.md
	cat $(RESULTS)/*.md

prices: .venv/dev
	$(BIN)/python benchmarks/prices.py

# Install CuPy or PyTorch into .venv first. Without a GPU: make benchmark-gpu GPU="--device torch:cpu --scale 0.02"
benchmark-gpu: .venv/built
	mkdir -p $(RESULTS)
	$(BIN)/python benchmarks/gpu.py $(GPU) > $(RESULTS)/gpu.md; status=$$?; cat $(RESULTS)/gpu.md; exit $$status

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dask,lint,test]"
	touch .venv/built $@

# The peers conflict with each other over NumPy, so each Python one gets an environment.
$(PEERS)/installed:
	micromamba create -y -p $(PEERS)/r -c conda-forge r-glmnet r-jsonlite r-mgcv r-survival
	for peer in adelie glum dask-glm; do $(PYTHON) -m venv $(PEERS)/$$peer && $(PEERS)/$$peer/bin/pip install -q $$peer || exit 1; done
	touch $@
