# make demo    builds Tenure and runs its demo, on FILE if that is set
# make test    runs the C++ and Python tests: on the GPU if there is one, else on the simulator
# make wheel   writes an sdist and a manylinux wheel to dist/
# make bench   times Tenure, the driver and the installed peers, with BENCH_ARGS
# make check   runs every stage of CI; each of STAGES is a target too
#
# Each target installs what it needs into VENV, and builds in BUILD. With the tools at hand and no network:
#   make test VENV= GTEST_SOURCE=/path/to/googletest

PYTHON ?= python3
FREE_THREADED_PYTHON ?= python3.14t
VENV = .venv
BUILD = build
JOBS = $(shell nproc)
GTEST_SOURCE =
CMAKE_ARGS =
PYTEST_ARGS =
STAGES = demo lint test test-batched mpi asan tsan free-threaded wheel-check
TEST_TOOLS = hypothesis ml-dtypes numpy pytest pytest-timeout pytest-xdist
CUDA12_TESTS = code/test_launch.py device/test_device.py graph/test_graph_executable.py memory/test_buffer.py \
  stream/test_stream.py

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: $(STAGES) bench check build test-build test-cpp test-python format-check types tidy wheel cuda12-check api-reference clean

build := $(abspath $(BUILD))
ifeq ($(VENV),)
  python := "$(shell $(PYTHON) -c 'import sys; print(sys.executable)')"
  needs =
else
  python := "$(abspath $(VENV))/bin/python"
  needs = $(VENV)/has-$(1)
  export PATH := $(abspath $(VENV))/bin:$(PATH)
endif
export CMAKE_GENERATOR ?= $(if $(VENV)$(shell command -v ninja),Ninja,Unix Makefiles)
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(JOBS)
export PIP_DISABLE_PIP_VERSION_CHECK := 1

configure = cmake -S . --log-level=WARNING -DPython_EXECUTABLE=$(python) \
  -DTENURE_PRECOMPILE_HEADERS=ON -DTENURE_UNITY_BUILD=ON -DTENURE_GTEST_SOURCE="$(GTEST_SOURCE)" $(CMAKE_ARGS)
built_python = PYTHONPATH="$(build)$${PYTHONPATH:+:$$PYTHONPATH}" $(python)
choose_driver = export TENURE_DRIVER=$${TENURE_DRIVER:-$$( \
  $(built_python) -c 'import tenure; tenure.Device(0)' 2>/dev/null && echo cuda || echo sim)}; \
  echo "Testing with TENURE_DRIVER=$$TENURE_DRIVER"
# C++ programs find NVRTC as they find any library, so they are shown the one that Python finds.
find_nvrtc = nvrtc=$$($(python) -c 'from cuda import pathfinder as p; print(p.load_nvidia_dynamic_lib("nvrtc").abs_path)'); \
  export LD_LIBRARY_PATH="$${nvrtc%/*}$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"
ctest = ctest --output-on-failure --no-tests=error --timeout 600
cpp_files = find $(wildcard bench examples include python sim src tests) -name 'build*' -type d -prune -o \
  \( -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh' \) -print0

# Running and testing

# The build needs CUDA 13's wheels for their headers. Where the driver or a device needs CUDA 12, its wheels go beside them.
demo: build
	@[ -z "$(VENV)" ] || [ "$$($(built_python) -m tenure._cli.fit)" != 12 ] || $(MAKE) $(call needs,cuda12)
	@$(built_python) -m tenure demo $(if $(FILE),"$(FILE)")

test: test-cpp test-python

test-cpp: test-build
	@$(choose_driver); $(find_nvrtc); \
	  $(ctest) --test-dir "$(build)" -j $$([ $$TENURE_DRIVER = sim ] && echo $(JOBS) || echo 1)

# Tests that share a GPU would see each other's memory, and wait for each other's kernels.
test-python: $(call needs,test) build
	@$(choose_driver); \
	  $(built_python) -m pytest -q $$([ $$TENURE_DRIVER != sim ] || echo --numprocesses $(JOBS) --maxprocesses 8) $(PYTEST_ARGS)

# Batching changes only the time, so the same tests pass with it.
test-batched:
	@TENURE_BATCH=1 $(MAKE) test-python PYTEST_ARGS="tests/python $(PYTEST_ARGS)"

bench: $(call needs,test)
	@$(configure) -B "$(build)" -DTENURE_BUILD_PYTHON=ON -DTENURE_BUILD_BENCH=ON
	@cmake --build "$(build)"
	@$(built_python) -m bench --out "$(build)/bench" $(BENCH_ARGS)

# Building

build: $(call needs,build)
	@$(configure) -B "$(build)" -DTENURE_BUILD_PYTHON=ON -DTENURE_BUILD_TESTS=OFF
	@cmake --build "$(build)"

test-build: $(call needs,test)
	@$(configure) -B "$(build)" -DTENURE_BUILD_PYTHON=ON -DTENURE_BUILD_TESTS=ON
	@cmake --build "$(build)"

wheel: $(call needs,wheel)
	rm -rf "$(build)/dist"
	$(python) -m build --outdir "$(build)/dist" $(WHEEL_ARGS)
	auditwheel repair --wheel-dir "$(or $(DIST),dist)" "$(build)"/dist/*.whl
	cp "$(build)"/dist/*.tar.gz "$(or $(DIST),dist)"

api-reference: build
	$(built_python) tools/api_reference.py > "$(build)/api.md"
	mv "$(build)/api.md" docs/api.md

clean:
	rm -rf "$(build)" dist

# The virtual environment. It has the built package on its path, and the command.

$(VENV)/has-pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Tenure needs Python 3.10 or later: set PYTHON")'
	$(PYTHON) -m venv "$(VENV)"
	@$(python) -m pip install -q 'tomli; python_version < "3.11"' >/dev/null
	@echo "$(build)" > "$$($(python) -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/tenure.pth"
	@printf '#!/bin/sh\nexec "%s" -m tenure "$$@"\n' $(python) > "$(VENV)/bin/tenure"
	@chmod +x "$(VENV)/bin/tenure"
	@touch $@

$(VENV)/has-%: pyproject.toml | $(VENV)/has-pip
	@echo "Installing the $* tools into $(VENV)"
	@$(python) tools/requirements.py $(sort build $*) > $@.txt
	@$(python) -m pip install -q -r $@.txt
	@mv $@.txt $@

# The stages of CI

check:
	@times=; for stage in $(STAGES); do \
	  echo "=== make $$stage"; start=$$SECONDS; \
	  $(MAKE) $$stage; \
	  times+="$$stage $$((SECONDS - start)) s, "; echo "=== $${times}$$SECONDS s in all"; \
	done

lint: format-check types tidy

format-check: $(call needs,lint)
	@$(cpp_files) | xargs -0 clang-format --dry-run --Werror
	ruff format --check
	ruff check

types: $(call needs,lint) $(call needs,test) build
	MYPYPATH="$(build)" mypy --cache-dir "$(build)/mypy"

# Configured but never built. It takes each file alone, so it also finds the includes that a file lacks.
tidy: $(call needs,lint) $(call needs,test)
	@$(configure) -B "$(build)/tidy" -DTENURE_BUILD_PYTHON=ON -DTENURE_BUILD_TESTS=ON -DTENURE_BUILD_BENCH=ON \
	  -DTENURE_PRECOMPILE_HEADERS=OFF -DTENURE_UNITY_BUILD=OFF
	@$(cpp_files) | grep -z '\.cpp$$' | xargs -0 -n 8 -P $(JOBS) clang-tidy -p "$(build)/tidy" --quiet

mpi: $(call needs,mpi) build
	@$(choose_driver); \
	  PYTHONPATH="$(build)$${PYTHONPATH:+:$$PYTHONPATH}" timeout 300 mpirun -n 2 $(python) examples/jacobi.py

# Always on the simulator: the real driver is not instrumented. The example is built against an installed copy.
asan: sanitizers = address,undefined
tsan: sanitizers = thread
# GCC 12's leak checker misjudges the size of a loaded library's thread-local block, and can crash in it.
asan: export ASAN_OPTIONS = intercept_tls_get_addr=0
asan tsan: export TENURE_DRIVER = sim
asan tsan: $(call needs,test)
	@$(configure) -B "$(build)/$@" -DCMAKE_BUILD_TYPE=Sanitize -DTENURE_SANITIZE=$(sanitizers) -DTENURE_BUILD_TESTS=ON
	@cmake --build "$(build)/$@"
	@cmake --install "$(build)/$@" --prefix "$(build)/$@/prefix" >/dev/null
	@cmake -S examples/cpp -B "$(build)/$@/example" --log-level=WARNING \
	  -DCMAKE_PREFIX_PATH="$(build)/$@/prefix" -DCMAKE_CXX_FLAGS=-fsanitize=$(sanitizers)
	@cmake --build "$(build)/$@/example"
	@$(find_nvrtc); $(ctest) --test-dir "$(build)/$@" -j $(JOBS); "$(build)/$@/example/saxpy"

# Only the bindings are built again, unoptimised.
free-threaded: build
	@$(MAKE) test-python PYTHON="$(FREE_THREADED_PYTHON)" VENV="$(if $(VENV),$(VENV)-free-threaded)" \
	  BUILD="$(BUILD)/free-threaded" PYTEST_ARGS="tests/python $(PYTEST_ARGS)" \
	  CMAKE_ARGS="$(CMAKE_ARGS) -DTENURE_RUNTIME_BUILD=$(BUILD) -DCMAKE_CXX_FLAGS_RELEASE=-O0"

# This tries the packaging, so it saves the optimiser's time. pip picks the newest NVRTC, as it does for a user.
wheel-check: home = $(build)/wheel-check
wheel-check: export TENURE_DRIVER = sim
wheel-check: $(call needs,wheel)
	rm -rf "$(home)"
	@$(MAKE) wheel DIST="$(BUILD)/wheel-check" WHEEL_ARGS=-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0
	$(python) -m venv "$(home)/venv"
	@unset PYTHONPATH; "$(home)/venv/bin/python" -m pip install -q "$(home)"/*.whl
	@unset PYTHONPATH; cd / && "$(home)/venv/bin/tenure" demo "$(CURDIR)/LICENSE"
	@unset PYTHONPATH; "$(home)/venv/bin/python" -m pip install -q --no-compile $(TEST_TOOLS) nvidia-nvvm
	@unset PYTHONPATH; XDG_CACHE_HOME="$(home)/cache" "$(home)/venv/bin/python" -m pytest -q --numprocesses $(JOBS) \
	  tests/project/test_package.py tests/python/code tests/python/compiler
	@$(MAKE) cuda12-check WHEEL="$$(echo "$(home)"/*.whl)"

# Installs WHEEL as the manual tells users of CUDA 12 to, and runs the tests of the main paths on the oldest driver.
cuda12-check: home = $(build)/cuda12-check
cuda12-check: export TENURE_DRIVER = sim
cuda12-check: export TENURE_SIM_DRIVER_VERSION = 12040
cuda12-check: export PYTHONPATH =
cuda12-check:
	rm -rf "$(home)"
	$(python) -m venv "$(home)"
	"$(home)/bin/python" -m pip install -q --no-deps "$(WHEEL)" cuda-pathfinder nvidia-cuda-nvrtc-cu12 nvidia-nvjitlink-cu12
	"$(home)/bin/python" -m pip install -q --no-compile $(TEST_TOOLS) 'cuda-bindings<13'
	"$(home)/bin/python" -m tenure info
	"$(home)/bin/python" -m tenure demo LICENSE
	"$(home)/bin/python" -m pytest -q --numprocesses $(JOBS) $(addprefix tests/python/,$(CUDA12_TESTS))
