# Every target first sets up what it needs: system packages, a virtual environment and the build.
# ARGS goes to the program that a target runs, as in: make bench ARGS="--models bert"

VENV ?= .venv
JOBS ?= $(shell nproc)
ARGS ?=

# The ends of the range of PyTorch that works.
torch_oldest := torch==2.11.0 torchvision==0.26.0
torch_newest := torch==2.16.0 torchvision==0.29.2

python := $(abspath $(VENV))/bin/python
# Threads that spin while they wait would take the other workers' cores.
pytest_in = OMP_WAIT_POLICY=passive $(abspath $(1))/bin/python -m pytest --numprocesses $(JOBS) \
            --maxprocesses 4 --dist worksteal
pytest := $(call pytest_in,$(VENV))
# Those that only long tests and benchmarks use.
install_libraries = $(python) -m pip install --quiet --requirement requirements-sweep.txt && \
                    $(python) -m pip install --quiet --no-deps --requirement requirements-no-deps.txt
cpp_files = $(shell find benchmarks examples include python src tests -name '*.cpp' -o -name '*.h')
export PYTHONPATH := $(CURDIR)/python$(if $(PYTHONPATH),:$(PYTHONPATH))

.PHONY: help packages venv configure build demo test test-cpp test-python sweep lint \
        lint-quick tidy format bench bench-exported fuzz zoo conformance sanitize wheel \
        check-install clean
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

packages:
	@scripts/install-packages.sh

venv: packages
	@scripts/prepare-venv.sh $(VENV)

configure: packages
	@scripts/prepare-venv.sh $(VENV) --build-only
	cmake --preset dev -DPython_EXECUTABLE=$(python) --log-level=WARNING

# Runs a command while the Python packages are installed.
with_venv = scripts/prepare-venv.sh $(VENV) & $(1); status=$$?; wait $$! && exit $$status

build: configure ## Build the compiler, its Python module and its tests
	@$(call with_venv,cmake --build --preset dev --parallel $(JOBS))

demo: configure ## Compile ResNet-50; print compile time, speed against eager and error
	@$(call with_venv,cmake --build --preset dev --parallel $(JOBS) --target _core)
	$(python) examples/resnet50.py

test: test-cpp test-python ## Run the GoogleTest and pytest suites

test-cpp: build
	ctest --preset dev --parallel $(JOBS)

test-python: build
	$(pytest) $(ARGS)

.PHONY: test-versions test-oldest test-newest
test-versions: test-oldest test-newest ## Run pytest on the oldest and the newest PyTorch

test-oldest test-newest: test-%: build
	@PYTHON=$(python) scripts/prepare-venv.sh build/torch-$* $(torch_$*)
	$(call pytest_in,build/torch-$*) $(ARGS)

sweep: build ## Run the tests with ten times the random cases, every operator and the long ones
	@scripts/install-packages.sh --browser
	@$(install_libraries)
	FIRESTEEL_TEST_SCALE=10 ctest --preset dev --parallel $(JOBS) --timeout 7200
	FIRESTEEL_CONFORMANCE=all $(pytest) -m "" $(ARGS)

lint: lint-quick tidy ## Check with clang-format, import-linter, ruff, mypy and clang-tidy

lint-quick: venv
	@clang-format-19 --dry-run --Werror $(cpp_files)
	$(python) scripts/check_includes.py
	$(VENV)/bin/lint-imports --no-cache
	$(python) -m ruff format --check
	$(python) -m ruff check
	$(python) -m mypy

tidy: configure
	@scripts/install-packages.sh --lint
	@$(python) scripts/tidy.py --jobs $(JOBS) build/dev $(or $(FILES),$(filter %.cpp,$(cpp_files)))

format: build ## Rewrite the sources in the project's style, and the list of operators
	$(python) tests/python/operators/operator_page.py
	@clang-format-19 -i $(cpp_files)
	$(python) -m ruff check --select I --fix
	$(python) -m ruff format

bench: build ## Measure against eager PyTorch, Inductor, ONNX Runtime and OpenVINO
	@$(python) -m pip install --quiet --requirement requirements-bench.txt
	@$(install_libraries)
	$(python) -m benchmarks $(ARGS)

bench-exported: build ## Run default exports through the firesteel command; check and measure them
	$(python) -m benchmarks.exported $(ARGS)

fuzz: venv ## Fuzz the parsers of files
	cmake --preset sanitize -B build/fuzz -DFIRESTEEL_FUZZ=ON --log-level=WARNING
	cmake --build build/fuzz --parallel $(JOBS) --target fuzzers
	$(python) tests/fuzz/run.py build/fuzz/tests/fuzz $(ARGS)

zoo: build ## Check forty more architectures against eager
	$(python) -m benchmarks.zoo $(ARGS)

conformance: build ## Run all of PyTorch's operator tests against eager
	FIRESTEEL_CONFORMANCE=all $(pytest) -m "" tests/python/operators $(ARGS)

sanitize: packages ## Run the C++ tests under ASan and UBSan
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize --parallel $(JOBS)
	ctest --preset sanitize --parallel $(JOBS)

wheel: packages ## Write manylinux wheels and a source archive to dist/
	@scripts/prepare-manylinux.sh
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/build-wheels.sh

check-install: venv wheel ## Install the wheels and from git, and use each as a user would
	$(python) -m pytest tests/wheel $(ARGS)

clean: ## Remove what was built, but not the virtual environment
	rm -rf build dist python/firesteel/_core*.so python/firesteel/bin
