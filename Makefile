# Each target first installs what it lacks: Debian packages, a virtual environment, the frameworks.

BIN := .venv/bin
BUILD := build/release
WERROR ?= OFF
CPP_FILES = $(shell find src bindings examples tests/cpp tests/cuda tests/fuzz -name '*.cpp' -o -name '*.h')
MINDSPORE := .venv-mindspore/bin/python
PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile
CTEST := --output-on-failure --no-tests=error --progress
COMMA := ,
DENO := cd web && DENO_NO_UPDATE_CHECK=1 ../$(BIN)/deno
# Lets one compiler cache serve every checkout.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

# $(call build,ON) builds the C++ tests too.
build = @echo "Building in $(BUILD)" && \
	$(BIN)/python -m pip install --quiet --no-build-isolation --no-deps --editable . \
	-Cbuild-dir=$(BUILD) -Ccmake.define.TENSORPROBE_TESTS=$(1) \
	-Ccmake.define.TENSORPROBE_WERROR=$(WERROR)

.PHONY: help demo test sanitize arm versions soak wheels sweep fuzz lint format bench gpu picture clean system develop
.NOTPARALLEL:

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 14

demo: .venv/run.done ## Record a small model twice, and find the bug planted in one run
	$(call build,OFF)
	$(BIN)/tensorprobe demo

test: develop .venv-jax/jax.done .venv-mindspore/mindspore.done .venv-peer/peer.done ## Run all C++ and Python tests
	@scripts/system-packages.sh test
	@$(BIN)/python -m compileall -q python tests/zoo tests/transparency tests/sweep
	ctest --test-dir $(BUILD) $(CTEST)
	$(BIN)/python $(PYTEST) tests/python
	$(MINDSPORE) $(PYTEST) tests/mindspore

# $(call check,NAME,ARGUMENTS) builds in build/NAME, and runs the C++ tests there.
check = cmake -B build/$(1) -G Ninja --log-level=WARNING $(2) && \
	cmake --build build/$(1) -- --quiet && \
	setarch --addr-no-randomize ctest --test-dir build/$(1) --parallel $$(nproc) $(CTEST)

# One of the two also has Arm's unsigned char. TSan fails where addresses are very random.
sanitize: system ## Run the C++ tests under ASan and UBSan, and under TSan
	$(call check,asan,-DTENSORPROBE_TESTS=ON -DTENSORPROBE_SANITIZE=address$(COMMA)undefined)
	$(call check,tsan,-DTENSORPROBE_TESTS=ON -DTENSORPROBE_SANITIZE=thread -DCMAKE_CXX_FLAGS=-funsigned-char)

arm: ## Build the kernels for aarch64, and run their tests under qemu
	@scripts/system-packages.sh test
	$(call check,arm,-S tests/arm)

versions: .venv-oldest/oldest.done .venv-newest/newest.done .venv-jax/jax.done .venv-peer/peer.done ## Run the Python tests with the oldest and the newest PyTorch
	@scripts/system-packages.sh test
	.venv-oldest/bin/python $(PYTEST) tests/python
	.venv-newest/bin/python $(PYTEST) tests/python

soak: develop ## Record and monitor 10,000 steps, and check that memory and open files stay flat
	$(BIN)/python benchmarks/soak.py

wheels: .venv/develop.done ## Put the sdist into dist/, and a self-contained wheel for each of PYTHONS
	$(BIN)/python scripts/wheels.py dist $(PYTHONS)

sweep: develop ## Measure how often compare and the monitor are right on real architectures
	-$(BIN)/python tests/sweep/run.py held_out --seeds 10 11
	-$(BIN)/python tests/sweep/run.py pretrained --seeds 8 --faults 102
	-$(BIN)/python tests/sweep/scopes.py held_out distilgpt2 --seed 1
	$(BIN)/python tests/sweep/spikes.py

fuzz: develop ## Fuzz the parsers under ASan and UBSan
	@scripts/system-packages.sh fuzz
	cmake -S . -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DTENSORPROBE_FUZZ=ON
	cmake --build build/fuzz --target tensorprobe_fuzzer
	$(BIN)/python tests/fuzz/run.py build/fuzz/tensorprobe_fuzzer

lint: develop ## Run clang-format, clang-tidy, ruff, mypy and deno, and check the layers
	@scripts/system-packages.sh lint
	clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python scripts/layers.py
	$(DENO) fmt --check --quiet
	$(DENO) lint --quiet
	$(DENO) check --quiet .
	$(BIN)/python scripts/tidy.py $(BUILD)

format: .venv/develop.done ## Format all code
	@scripts/system-packages.sh lint
	clang-format -i $(CPP_FILES)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format
	$(DENO) fmt --quiet

bench: develop .venv-mindspore/mindspore.done .venv-peer/peer.done ## Measure recording, monitoring, compare, the report, check-ops and the kernels
	@scripts/system-packages.sh test
	$(BIN)/python benchmarks/compare_speed.py --peer .venv-peer/bin/python
	$(BIN)/python benchmarks/many_ranks.py
	$(BIN)/python benchmarks/report_speed.py
	$(BIN)/python benchmarks/check_speed.py
	$(BIN)/python benchmarks/overhead.py --peer .venv-peer/bin/python --mindspore $(MINDSPORE)
	$(BIN)/python benchmarks/monitor_overhead.py --peer .venv-peer/bin/python
	$(BIN)/python benchmarks/kernel_speed.py
	$(BIN)/python benchmarks/sketch_accuracy.py

gpu: develop ## On an NVIDIA GPU, test the CUDA kernel and measure it
	$(BIN)/python -m pytest tests/gpu
	$(BIN)/python benchmarks/gpu_speed.py

picture: develop ## Make the README's screenshot from the report of `make demo`
	@scripts/system-packages.sh test
	PYTHONPATH=benchmarks $(BIN)/python scripts/screenshot.py output/report.html docs/report.png

clean: ## Delete the build and the virtual environments
	rm -rf build dist .venv .venv-*

develop: .venv/develop.done
	$(call build,ON)

system:
	@scripts/system-packages.sh

.venv/%.done: pyproject.toml constraints.txt | system
	@scripts/environment.sh .venv $*
	@touch $@

LAYERED := $(foreach name,jax mindspore oldest newest,.venv-$(name)/$(name).done)
$(LAYERED): pyproject.toml constraints.txt | develop
	@scripts/layered-environment.sh $(@D) $(basename $(@F)) .venv
	@touch $@

.venv-peer/peer.done: pyproject.toml constraints.txt | system
	@scripts/environment.sh .venv-peer peer
	@touch $@
