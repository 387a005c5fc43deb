PYTHON ?= python3
PEERS ?= $(HOME)/.cache/lambdapath-peers
# The kernels to build into .venv: the best that this processor runs, or all, or one of baseline, avx2 and avx512.
VARIANTS ?= best
SANITIZED ?= $(VARIANTS)
BIN := .venv/bin
BUILT := .venv/built-$(VARIANTS)
NATIVE := CMakeLists.txt $(wildcard native/*/*)
KERNEL_TESTS := tests/designs tests/families tests/solver
RESULTS := build/benchmarks

# $(call requirements,EXTRAS) prints the dependencies and those of some extras, one on each line.
requirements = $(PYTHON) -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
	print(*p['dependencies'], *(r for e in '$(1)'.split() for r in p['optional-dependencies'][e]), sep='\n')"

.PHONY: demo test lint sanitize docs figures benchmark benchmark-genotypes benchmark-gpu benchmark-interactions cost-model
.PHONY: test-arm test-clang test-lowest test-portable test-wheel test-windows

demo: $(BUILT)
	$(BIN)/lambdapath demo

test: $(BUILT) .venv/dev
	$(BIN)/python -m pytest -q

# Every ">=" among the dependencies becomes "==", in an environment of its own.
test-lowest:
	$(PYTHON) -m venv build/lowest
	$(call requirements,dask) | sed 's/>=/==/' > build/lowest/pins.txt
	build/lowest/bin/pip install -q -r build/lowest/pins.txt ".[dask,test]" \
		-C build-dir=build/lowest/cmake -C cmake.define.LAMBDAPATH_VARIANTS=$(VARIANTS)
	build/lowest/bin/python -m pytest -q

# A wheel with every variant, tested as the wheel workflow tests it. It shares the compiled objects of `make test`.
test-wheel: .venv/tools
	rm -rf build/wheel
	$(BIN)/pip wheel -q --no-deps --no-build-isolation -w build/wheel . -C cmake.define.LAMBDAPATH_VARIANTS=all
	$(PYTHON) .ci/test_wheel.py build/wheel/*.whl

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports

# $(call build_apart,NAME,FLAGS) copies the package to build/NAME, with kernels built by those CMake flags. The ordinary
# build stays as it is. `python -S` and PYTHONPATH then get past the editable install.
define build_apart
	PATH="$(CURDIR)/$(BIN):$$PATH" cmake -S . -B build/$(1)/cmake -G Ninja -DCMAKE_BUILD_TYPE=RelWithDebInfo \
		-DCMAKE_CXX_FLAGS_RELWITHDEBINFO= -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python -DLAMBDAPATH_VARIANTS=$(VARIANTS) \
		-Dnanobind_DIR="$$($(BIN)/python -m nanobind --cmake_dir)" $(2)
	$(BIN)/cmake --build build/$(1)/cmake
	rm -rf build/$(1)/lambdapath && cp -R src/lambdapath build/$(1) && rm -f build/$(1)/lambdapath/*.so
	$(BIN)/cmake --install build/$(1)/cmake --prefix build/$(1)
endef
SITE = $$($(BIN)/python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
test_apart = PYTHONPATH="build/$(1):$(SITE)" $(BIN)/python -S -m pytest -q

sanitize: .venv/dev
	$(call build_apart,sanitize,-DLAMBDAPATH_SANITIZE=ON -DLAMBDAPATH_VARIANTS=$(SANITIZED))
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		$(call test_apart,sanitize) -p no:cacheprovider --capture=sys $(KERNEL_TESTS) $(addprefix tests/,problem selection inputs)

test-clang: .venv/dev
	$(call build_apart,clang,-DCMAKE_CXX_COMPILER=clang++)
	$(call test_apart,clang) $(KERNEL_TESTS)

test-portable: .venv/dev
	$(call build_apart,portable,-DCMAKE_CXX_FLAGS=-DLAMBDAPATH_PORTABLE -DLAMBDAPATH_VARIANTS=baseline)
	$(call test_apart,portable) $(KERNEL_TESTS)

ARM := $(CURDIR)/build/arm
test-arm: .venv/tools $(ARM)/python
	$(call build_apart,arm,-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DPython_EXECUTABLE=$(ARM)/python)
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=$(ARM):$(ARM)/site $(ARM)/python -m pytest -q tests/designs

# An Arm Python with the dependencies, behind a script that emulates it.
$(ARM)/python: pyproject.toml | $(BIN)/pip
	rm -rf $(ARM)/env $(ARM)/site
	micromamba create -q -y -p $(ARM)/env --platform linux-aarch64 --no-pyc -c conda-forge python=3.11
	$(call requirements) > $(ARM)/requirements.txt
	$(BIN)/pip install -q --target $(ARM)/site --python-version 3.11 --only-binary :all: \
		$(foreach glibc,2014 _2_24 _2_26 _2_27 _2_28,--platform manylinux$(glibc)_aarch64) -r $(ARM)/requirements.txt hypothesis pytest
	printf '#!/bin/sh\nexec qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu $(ARM)/env/bin/python "$$@"\n' > $@
	chmod +x $@

WINDOWS := $(CURDIR)/build/windows
WINDOWS_TESTS ?= tests
MINGW := -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix -DNB_SUFFIX=.pyd \
	-DPython_INCLUDE_DIR=$(WINDOWS)/env/include -DPython_LIBRARY=$(WINDOWS)/env/libs/python311.lib
test-windows: .venv/tools $(WINDOWS)/python
	$(call build_apart,windows,$(MINGW))
	$(WINDOWS)/python -m pytest -q $(WINDOWS_TESTS)

# A Windows Python with the dependencies, behind a script that runs it under Wine. Wine's own C library lacks functions
# that NumPy needs, so Microsoft's is used, which comes with that Python. It cannot write straight to a file.
# Packages written in Rust need ProcessPrng, which Wine 8 lacks, so a DLL forwards it to the older random generator.
# colorama and tzdata are named because pip leaves out what the packages need only on Windows.
$(WINDOWS)/python: pyproject.toml | $(BIN)/pip
	rm -rf $(WINDOWS)/env
	micromamba create -q -y -p $(WINDOWS)/env --platform win-64 --no-pyc -c conda-forge python=3.11
	$(call requirements,dask test) > $(WINDOWS)/requirements.txt
	$(BIN)/pip install -q --no-compile --target $(WINDOWS)/env/Lib/site-packages --python-version 3.11 \
		--only-binary :all: --platform win_amd64 -r $(WINDOWS)/requirements.txt colorama tzdata
	printf 'EXPORTS\nProcessPrng=advapi32.SystemFunction036\n' > $(WINDOWS)/random.def
	x86_64-w64-mingw32-g++-posix -shared -o $(WINDOWS)/env/bcryptprimitives.dll $(WINDOWS)/random.def
	printf '%s\n' '#!/usr/bin/env bash' 'set -o pipefail' 'unset PYTHONDONTWRITEBYTECODE' \
		'export WINEPREFIX=$(WINDOWS)/wine WINEDEBUG=-all WINEDLLOVERRIDES=ucrtbase=n,b' \
		'PYTHONPATH="Z:$(WINDOWS)" wine $(WINDOWS)/env/python.exe "$$@" < /dev/null 2>&1 | cat' > $@
	chmod +x $@

# The reference is read from the source, so the site needs no kernels.
docs: .venv/docs
	$(BIN)/mkdocs build --strict

figures: $(BUILT) .venv/dev
	LAMBDAPATH_UPDATE_DOCS=1 $(BIN)/python -m pytest -q tests/test_docs.py::test_examples

benchmark: $(BUILT) .venv/dev $(PEERS)/installed
	mkdir -p $(RESULTS)
	$(BIN)/python benchmarks/race.py --peers $(PEERS) --output $(RESULTS)/race.json
	$(BIN)/python benchmarks/tables.py $(RESULTS)/race.json docs/images/speed.png > $(RESULTS)/race.md
	$(BIN)/python benchmarks/scaling.py > $(RESULTS)/scaling.md
	$(BIN)/python benchmarks/out_of_core.py --dask-glm $(PEERS)/dask-glm/bin/python > $(RESULTS)/out_of_core.md
	$(BIN)/python benchmarks/terms.py --peers $(PEERS) > $(RESULTS)/terms.md
	$(BIN)/python benchmarks/families.py --peers $(PEERS) > $(RESULTS)/families.md
	$(BIN)/python benchmarks/penalties.py --peers $(PEERS) > $(RESULTS)/penalties.md
	$(BIN)/python benchmarks/searches.py > $(RESULTS)/searches.md
	$(BIN)/python benchmarks/memory.py > $(RESULTS)/memory.md
	$(BIN)/python benchmarks/coverage_study.py > $(RESULTS)/coverage_study.md
	$(BIN)/python benchmarks/evaluation_cost.py > $(RESULTS)/evaluation_cost.md
	$(BIN)/python benchmarks/calls.py > $(RESULTS)/calls.md
	cat $(RESULTS)/*.md

# The simulated cohorts take 13 GB in build/cohorts.
benchmark-genotypes: $(BUILT) .venv/dev $(PEERS)/installed
	mkdir -p $(RESULTS)
	for name in race search biobank; do $(BIN)/python benchmarks/genotypes.py $$name --peers $(PEERS) || exit 1; done > $(RESULTS)/genotypes.md
	cat $(RESULTS)/genotypes.md

# The peers' predictions are kept in build/interactions, since they take a quarter of an hour.
benchmark-interactions: $(BUILT) .venv/dev $(PEERS)/boosting/installed
	mkdir -p $(RESULTS)
	$(BIN)/python benchmarks/interactions.py --environment $(PEERS)/boosting --cache build/interactions > $(RESULTS)/interactions.md
	cat $(RESULTS)/interactions.md

# ISLP is there only for its table of bike hires.
$(PEERS)/boosting/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q interpret-core lightgbm pandas scikit-learn && $(@D)/bin/pip install -q --no-deps ISLP
	touch $@

cost-model: $(BUILT) .venv/dev
	$(BIN)/python benchmarks/cost_model.py

# Install CuPy or PyTorch into .venv first. Without a GPU: make benchmark-gpu GPU="--device torch:cpu --scale 0.02"
benchmark-gpu: $(BUILT)
	mkdir -p $(RESULTS)
	$(BIN)/python benchmarks/gpu.py $(GPU) > $(RESULTS)/gpu.md; status=$$?; cat $(RESULTS)/gpu.md; exit $$status

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The build tools stay in .venv. In a temporary environment their paths would change, and all would be compiled again.
.venv/tools: pyproject.toml | $(BIN)/pip
	$(PYTHON) -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'], sep='\n')" > $@.txt
	$(call requirements) >> $@.txt
	$(BIN)/pip install -q --no-compile -r $@.txt cmake ninja
	touch $@

$(BUILT): .venv/tools $(NATIVE)
	$(BIN)/pip install -q --no-deps --no-build-isolation -e . -C cmake.define.LAMBDAPATH_VARIANTS=$(VARIANTS)
	rm -f .venv/built-* && touch $@

# The tests start many interpreters, so all packages are compiled here, in parallel. Some hold files that cannot be.
.venv/dev: .venv/tools
	$(call requirements,dask lint test) > $@.txt
	$(BIN)/pip install -q --no-compile -r $@.txt
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests?/' .venv/lib || true
	touch $@

.venv/docs: .venv/tools
	$(call requirements,docs) > $@.txt
	$(BIN)/pip install -q --no-compile -r $@.txt
	touch $@

# The peers conflict with each other over NumPy, so each Python one gets an environment.
$(PEERS)/installed:
	micromamba create -y -p $(PEERS)/r -c conda-forge r-bigsnpr r-conquer r-glmnet r-jsonlite r-mgcv r-survival
	for peer in adelie glum dask-glm skglm; do $(PYTHON) -m venv $(PEERS)/$$peer && $(PEERS)/$$peer/bin/pip install -q $$peer || exit 1; done
	$(PEERS)/skglm/bin/pip install -q pycasso
	touch $@
