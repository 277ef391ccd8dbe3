PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test test-fast test-slow test-llvm-23 test-newest-python test-aarch64-host test-numba test-projects fuzz lint bench chart bindings

demo: $(READY)  ## Build and run the example: cold, then after an edit
	-$(BIN)/rabbet toolchain install --fast
	$(BIN)/python examples/demo.py

test: $(READY)  ## The test suite, with one more worker than cores, since many tests wait for a server
	$(BIN)/pytest -n $$(($$(nproc) + 1)) --dist worksteal

test-fast: $(READY)  ## The tests of single steps, which build and run no program
	$(BIN)/pytest tests/fast

test-slow: $(READY)  ## csmith, SQLite, Lua and GoogleTest against their unsplit builds
	$(BIN)/pytest -m slow -n auto

test-llvm-23: $(READY)  ## The fast tests and the hard cases on LLVM 23, which this installs; ONLY=tests runs all
	$(BIN)/rabbet toolchain install --llvm 23
	RABBET_LLVM=23 $(BIN)/pytest -n auto --dist worksteal $(or $(ONLY),tests/fast tests/test_cases.py tests/toolchain/test_versions.py)

test-newest-python: $(READY)  ## The fast tests and each job on conda-forge's newest Python, with warnings as errors
	$(BIN)/python -m programs.newest_python -m pytest -W error $(or $(ONLY),tests/fast tests/test_python.py)
	$(BIN)/python -m programs.newest_python examples/demo.py

test-aarch64-host: $(READY)  ## Rabbet itself on Debian's arm64 Python and LLVM, under qemu; ONLY picks other tests
	$(BIN)/python -m programs.aarch64 python3 -m pytest -n auto --dist worksteal -k "not gdb and not numba" \
	  $(or $(ONLY),tests/fast/llvm/test_hacks.py tests/aarch64/test_host.py tests/jit/test_calls.py tests/jit/test_units.py \
	  tests/jit/test_process.py tests/jit/test_run.py)

test-numba: $(READY)  ## Over 1,000 of Numba's own tests must end as they do without Rabbet; ONLY picks modules
	$(BIN)/python -m programs.numba_suite $(ONLY)

fuzz: $(READY)  ## Generated programs against clang and lld, and the first failures shrunk; SEEDS=A:B picks others
	$(BIN)/python -m fuzz --shrink 3 $(if $(SEEDS),--seeds $(SEEDS))

test-projects: $(READY)  ## Debian's packages must pass their own tests as with clang; ONLY="lz4 ninja" picks some
	$(BIN)/python -m projects $(ONLY)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(READY)  ## Every benchmark, beside its peer; ONLY="split cold" picks some
	-$(BIN)/rabbet toolchain install --fast
	$(BIN)/python -m benchmarks $(ONLY)

chart: $(READY)  ## Draw the README's chart from docs/benchmarks.md
	$(BIN)/pip install --quiet --editable ".[chart]"
	$(BIN)/python -m benchmarks.chart

bindings: $(READY)  ## After calling a new function of LLVM's C API, or listing a new enumerator
	$(BIN)/python tools/generate_bindings.py
	$(BIN)/python tools/generate_runtime_libcalls.py

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
