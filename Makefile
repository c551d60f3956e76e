PYTHON ?= python3
VENV := .venv/bin
CXX_FILES = $(shell find src include modules shim examples tests -name '*.cc' -o -name '*.c' -o -name '*.h' -o -name '*.cu')

.PHONY: setup test lint format demo bench check-models check-operators check-budgets \
  check-references check-kernels check-profiles check-rewrites check-grading check-quantised check-install wheel bundle gpu-check sanitize fuzz clean

# Installs missing system packages, builds, and fills .venv.
setup:
	@scripts/install_system_packages.sh
	@$(PYTHON) scripts/make_venv.py
	@[ -f build/release/build.ninja ] || cmake --preset release
	@cmake --build --preset release
	@$(VENV)/python scripts/make_venv.py --install build/release

test: setup
	cmake --build --preset release --target optape_tests link-layers
	ctest --preset release
	$(VENV)/python -m pytest -n auto --dist loadfile

lint: setup
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(VENV)/mypy
	$(VENV)/python scripts/check_layers.py src
	$(VENV)/python scripts/clang_tidy.py

# The C++ tests under ASan with UBSan, and under TSan.
sanitize:
	@scripts/install_system_packages.sh
	for preset in asan tsan; do \
	  cmake --preset $$preset && cmake --build build/$$preset --target optape_tests && \
	  ctest --test-dir build/$$preset -j $$(nproc) --output-on-failure || exit 1; \
	done

# Five minutes for each parser.
fuzz: setup
	@scripts/install_system_packages.sh clang libclang-rt-dev
	cmake --preset fuzz && cmake --build build/fuzz
	$(VENV)/python tests/fuzz/run.py

format: setup
	@clang-format -i $(CXX_FILES)
	$(VENV)/ruff check --fix-only
	$(VENV)/ruff format

# The planted bugs make optape exit 1, which here is the success.
demo: setup
	@$(VENV)/python examples/rms_norm_kernel.py
	@$(VENV)/optape test examples/rms_norm_kernel.py; [ $$? -eq 1 ] && echo
	@$(VENV)/optape run -o build/demo --overwrite -- $(VENV)/python examples/planted_bug.py; \
	  [ $$? -eq 1 ] && [ -f build/demo/index.html ]

bench: setup
	$(VENV)/python -m pytest -q -s tests/python/test_mutations.py
	$(VENV)/python benchmarks/recording_cost.py
	$(VENV)/python benchmarks/device_copies.py
	$(VENV)/python benchmarks/long_run.py
	$(VENV)/python benchmarks/scaling.py
	$(VENV)/python benchmarks/failure_cost.py
	$(VENV)/python benchmarks/call_latency.py
	$(VENV)/python benchmarks/function_cost.py
	$(VENV)/python benchmarks/database_speed.py
	$(VENV)/python benchmarks/report_speed.py
	$(VENV)/python benchmarks/hunting_speed.py
	$(VENV)/python benchmarks/engine_speed.py
	$(VENV)/python benchmarks/graph_speed.py
	$(VENV)/python benchmarks/quantised_speed.py

# Trained models in f32 and bf16. Downloads about 1 GB of weights.
check-models: setup
	$(VENV)/python benchmarks/check_models.py

# Every sample of PyTorch's own operator tests, for false alarms and changed results.
check-operators: setup
	$(VENV)/python benchmarks/check_operators.py

# The budgets of a GPU's coarse arithmetic, on emulated kernels and 1,000 seeds.
check-budgets: setup
	$(VENV)/python tests/python/budget_sweep.py

# Right and wrong kernels for KernelBench's tasks, each judged by its reference.
check-references: setup
	$(VENV)/python tests/python/kernelbench_sweep.py

# Right and wrong kernels under `optape test`, with 20 seeds.
check-kernels: setup
	$(VENV)/python tests/python/subject_sweep.py

# KernelBench's tasks and the sample solutions, as they are and with planted bugs.
check-grading: setup
	$(VENV)/python tests/python/grading_sweep.py
	$(VENV)/python tests/python/solution_sweep.py

# A quantised model, planted bugs, and ggml's kernels. Set GGML_LIBRARIES as examples/ggml_kernels.py says.
check-quantised: setup
	$(VENV)/python benchmarks/check_models.py --dtypes bfloat16 --models smollm2:int8,smollm2:int8-activations,smollm2:int4
	$(VENV)/python benchmarks/check_models.py --dtypes float32 --models smollm2:dynamic
	$(VENV)/python tests/python/quantised_sweep.py
	$(VENV)/python tests/python/ggml_sweep.py

# A trained model against right and wrong rewrites of it, and the time of each diff.
check-rewrites: setup
	$(VENV)/python tests/python/rewrite_sweep.py

# The share of real Ascend profiles' time that is checked.
PROFILES ?= $(wildcard $(or $(OPTAPE_TEST_DATA),../shared/data)/perf-database/raw/[cl][nl]*_kernel_details.csv)
check-profiles: setup
	$(VENV)/python benchmarks/check_profiles.py $(PROFILES)

bundle: setup
	scripts/bundle.sh

# Builds nothing, so that it runs on a machine that was only handed build/bundle.
gpu-check:
	@[ -d build/bundle ] || { echo "run 'make bundle' first, here or on another machine"; exit 1; }
	PATH="$(CURDIR)/build/bundle/optape:$$PATH" \
	  LD_LIBRARY_PATH="$(CURDIR)/build/bundle/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
	  $(or $(wildcard $(CURDIR)/$(VENV)/python),$(PYTHON)) scripts/gpu/check.py

# It is built as the release preset is, so ccache has it all. auditwheel adds the libraries.
wheel: setup
	rm -rf build/plain-wheel dist
	CXX=$${CXX:-c++} $(VENV)/python -m pip wheel --no-deps --no-build-isolation --wheel-dir build/plain-wheel . \
	  -C build-dir=build/wheel -C cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON
	PATH="$(CURDIR)/$(VENV):$$PATH" auditwheel repair --wheel-dir dist build/plain-wheel/*.whl

check-install: wheel
	scripts/check_install.sh

clean:
	rm -rf build dist .venv
