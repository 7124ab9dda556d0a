# The front door: installs what a target needs into .deps, then drives CMake and the tests.
# docs/internals/development.md describes each target and variable.

SANITIZE ?=
TARGETS ?=
ARGS ?=
WERROR ?= OFF
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
DIST := dist
PYTHON := python3
FUZZ_SECONDS ?= 600
FUZZERS ?=
SOAK_SECONDS ?= 600
SOAK_SEEDS ?=
SOAK_FEATURES ?=
SOAK ?= $(if $(SOAK_SEEDS)$(SOAK_FEATURES),,mixed) combinations

ifeq ($(SANITIZE),)
BUILD := build
else ifeq ($(SANITIZE),address)
BUILD := build/asan
SANITIZERS := address,undefined
else ifeq ($(SANITIZE),thread)
BUILD := build/tsan
SANITIZERS := thread
else
$(error SANITIZE is '$(SANITIZE)'; use address or thread, or leave it out)
endif

# Resolved, because .deps may be a link to an environment that several checkouts share.
DEPS := $(or $(realpath .deps),$(CURDIR)/.deps)
BIN := $(DEPS)/bin
SETUP := "$(PYTHON)" scripts/setup.py
RELEASE := PYTHONPATH=scripts "$(PYTHON)" -m release
TOOLS := PATH="$(BIN):$$PATH"
CCACHE := $(shell command -v ccache)
# The machine may have none, and CMake does not find conda-forge's under their long names.
BINUTILS := $(BIN)/$(shell uname -m)-conda-linux-gnu
CONFIGURE := $(TOOLS) CC="$(BIN)/gcc" CXX="$(BIN)/g++" cmake -S . -B $(BUILD) -G Ninja \
	-DCMAKE_C_COMPILER_LAUNCHER="$(CCACHE)" -DCMAKE_CXX_COMPILER_LAUNCHER="$(CCACHE)" \
	-DCMAKE_AR="$(BINUTILS)-ar" -DCMAKE_RANLIB="$(BINUTILS)-ranlib" \
	-DCMAKE_STRIP="$(BINUTILS)-strip" -DCMAKE_READELF="$(BINUTILS)-readelf" \
	-DCMAKE_PREFIX_PATH="$(DEPS)" -DTHALASSA_SANITIZE=$(SANITIZERS) -DTHALASSA_WERROR=$(WERROR)
COMPILE := $(TOOLS) ninja -C $(BUILD) -j $(JOBS)
WITH_BUILD := $(TOOLS) THALASSA_BUILD="$(CURDIR)/$(BUILD)"
C_FILES = $(shell find $(wildcard src include backends tests bench) \
	-name '*.c' -o -name '*.cc' -o -name '*.h')
PYTEST := pytest --numprocesses $(JOBS) --dist loadfile

# TSan finds nothing in a test that does one thing at a time.
MARKERS := $(if $(filter thread,$(SANITIZE)),concurrency and not full,not full)

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all run configure-tests build-tests test test-unit test-e2e test-sanitize test-full \
	test-newest test-aarch64 wheel dist install chromium lint format docs bench fuzz soak clean

all: deps-build
	@$(CONFIGURE) >/dev/null
	@$(COMPILE) $(TARGETS)

run: all
	@exec $(BUILD)/bin/thalassa serve --example $(ARGS)

wheel: all
	@$(RELEASE) wheel $(BUILD) "$(DIST)"

dist: wheel
	@$(RELEASE) tarball $(BUILD) "$(DIST)"

install: all
	@$(RELEASE) install $(BUILD) "$(DESTDIR)$(PREFIX)"

deps-build:
	@$(SETUP) build

deps-%:
	@$(SETUP) build test $*

configure-tests: deps-test
	@$(CONFIGURE) -DTHALASSA_TESTS=ON >/dev/null

build-tests: configure-tests
	@$(COMPILE) $(TARGETS)

test: test-unit test-e2e

test-unit: build-tests
	@$(TOOLS) ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error

test-e2e: deps-python-oldest build-tests
	@$(WITH_BUILD) $(PYTEST) -m "$(MARKERS)" $(ARGS)

test-sanitize:
	@$(MAKE) test SANITIZE=address
	@$(MAKE) test SANITIZE=thread

# Unoptimized, since it is compiled to be run once.
test-aarch64: deps-aarch64 deps-aarch64-compiler
	@command -v qemu-aarch64 >/dev/null || { echo "This needs qemu-aarch64 on PATH:" \
		"apt-get install qemu-user" >&2; exit 1; }
	@$(TOOLS) python scripts/cross_cmocka.py
	@$(TOOLS) CMAKE_TOOLCHAIN_FILE=cmake/Aarch64.cmake cmake -S . -B build/aarch64 -G Ninja \
		-DCMAKE_C_COMPILER_LAUNCHER="$(CCACHE)" -DCMAKE_CXX_COMPILER_LAUNCHER="$(CCACHE)" \
		-DCMAKE_BUILD_TYPE=None \
		-DONNXRUNTIME_INCLUDE="$(dir $(shell find $(DEPS)/include -name onnxruntime_c_api.h))" \
		-DTHALASSA_TESTS=ON -DTHALASSA_WERROR=$(WERROR) >/dev/null
	@$(TOOLS) ninja -C build/aarch64 -j $(JOBS)
	@$(TOOLS) ctest --test-dir build/aarch64 -j $(JOBS) --output-on-failure --no-tests=error

chromium:
	@command -v chromium >/dev/null || command -v chromium-browser \
		>/dev/null || command -v google-chrome >/dev/null || { echo "The console's tests need" \
		"Chromium on PATH: apt-get install chromium, or dnf install chromium" >&2; exit 1; }

test-full: chromium deps-browser deps-clients \
		deps-full deps-nvidia deps-python-newest deps-bench deps-tensorflow deps-torch-wheel \
		deps-mlserver deps-nvidia-tools deps-openvino deps-prometheus deps-s3 deps-trees \
		deps-triton test test-sanitize
	@$(WITH_BUILD) $(PYTEST) -m full $(ARGS)
	@$(MAKE) test-newest

# tests/e2e/harness/paths.py describes the two venvs. uv links their files from its cache.
NEWEST := $(BUILD)/newest
NEWEST_WHEEL = "$$(ls $(NEWEST)/*.whl)[onnx,openvino,tensorflow,torch,trees]"
NEWEST_TESTS := $(addprefix tests/e2e/,conformance backends/test_every_framework.py backends/test_pytorch.py \
	install/test_example.py install/test_example_*.py)

test-newest: build-tests
	@rm -rf $(NEWEST)
	@$(RELEASE) wheel $(BUILD) $(NEWEST)
	@$(TOOLS) uv venv --quiet --python "$(BIN)/python" $(NEWEST)/install
	@$(TOOLS) uv venv --quiet --python "$(BIN)/python" $(NEWEST)/tools
	@$(TOOLS) uv pip install --python $(NEWEST)/install $(NEWEST_WHEEL)
	@$(TOOLS) uv pip install --quiet --python $(NEWEST)/tools $(NEWEST_WHEEL) -r deps/newest.txt \
		$(addprefix -r ,$(wildcard examples/*/requirements.txt))
	@$(WITH_BUILD) THALASSA_NEWEST="$(CURDIR)/$(NEWEST)" PYTHONDONTWRITEBYTECODE= $(PYTEST) \
		--deselect tests/e2e/install/test_example.py::test_make_run $(NEWEST_TESTS) $(ARGS)

lint: configure-tests
	@$(TOOLS) clang-format --dry-run --Werror $(C_FILES)
	@$(TOOLS) ruff format --check
	@$(TOOLS) ruff check
	@$(TOOLS) mypy
	@$(TOOLS) mypy --explicit-package-bases backends
	@find examples/*/models examples/numpy_models -name model.py | $(TOOLS) xargs -n 1 mypy --no-error-summary
	@$(TOOLS) python scripts/lint_c.py $(BUILD) $(ARGS)

format: deps-test
	@$(TOOLS) clang-format -i $(C_FILES)
	@$(TOOLS) ruff check --select I --fix --quiet
	@$(TOOLS) ruff format

docs: all
	@"$(PYTHON)" scripts/flag_reference.py $(BUILD)/bin/thalassa docs/reference/flags.md

bench: deps-bench deps-mlserver deps-nvidia-tools deps-triton deps-full build-tests
	@$(WITH_BUILD) PYTHONPATH=tests/e2e python -m bench $(ARGS)

# Clang takes the C and C++ libraries that gcc has in .deps, which the other libraries expect.
CLANG := $(DEPS)/envs/fuzz/bin/clang
CLANG_FLAGS = --no-default-config --sysroot=$(wildcard $(DEPS)/*-conda-linux-gnu/sysroot) \
	--gcc-install-dir=$(dir $(wildcard $(DEPS)/lib/gcc/*-conda-linux-gnu/*/crtbegin.o))

fuzz: deps-fuzz
	@$(TOOLS) CC="$(CLANG)" CXX="$(CLANG) --driver-mode=g++" CFLAGS="$(CLANG_FLAGS)" \
		CXXFLAGS="$(CLANG_FLAGS)" LDFLAGS="-L$(DEPS)/lib -Wl,-rpath,$(DEPS)/lib" \
		cmake -S . -B build/fuzz -G Ninja -DCMAKE_PREFIX_PATH="$(DEPS)" -DTHALASSA_FUZZ=ON \
		-DCMAKE_C_COMPILER_LAUNCHER="$(CCACHE)" -DCMAKE_CXX_COMPILER_LAUNCHER="$(CCACHE)" \
		-DTHALASSA_SANITIZE=address,undefined -DTHALASSA_WERROR=$(WERROR) >/dev/null
	@$(TOOLS) ninja -C build/fuzz -j $(JOBS) $(FUZZERS:%=%_fuzz)
	@PATH="$(dir $(CLANG)):$$PATH" $(BIN)/python tests/fuzz/run.py build/fuzz \
		--seconds $(FUZZ_SECONDS) --jobs $(JOBS) $(FUZZERS)

SOAK_TEST_mixed := tests/e2e/soak/test_soak.py
SOAK_TEST_combinations := tests/e2e/soak/test_combinations.py::test_many_combinations
soak_test = $(or $(SOAK_TEST_$(1)),$(error SOAK has '$(1)'; use mixed or combinations, or both))

soak: configure-tests
	@$(COMPILE) thalassa thalassa_onnxruntime thalassa_python
	@$(WITH_BUILD) THALASSA_SOAK_SECONDS=$(SOAK_SECONDS) THALASSA_SOAK_SEEDS="$(SOAK_SEEDS)" \
		THALASSA_SOAK_FEATURES="$(SOAK_FEATURES)" \
		pytest -q -s $(foreach each,$(SOAK),$(call soak_test,$(each))) $(ARGS)

clean:
	rm -rf build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
