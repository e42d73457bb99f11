# Each target sets up what it needs. ARGS goes to pytest, or to the benchmarks. See CONTRIBUTING.md.
PYTHON ?= python3
VENV ?= .venv
# The TFLite runtime to test on: litert or tflite.
RUNTIME ?= litert
BIN = $(VENV)/bin
DEV = $(VENV)/.dev-$(RUNTIME)
export OPENBLAS_NUM_THREADS ?= 1

# Installing builds the stub's libraries, so it is repeated when one of their sources changes.
INSTALL_SOURCES = pyproject.toml setup.py $(wildcard stubs/shim/*.*) \
	nnapi_py/declarations.py neuron_py/declarations.py nnapi_py/codes.py
CLIENT_TESTS = tests/stub_driver/runtime/test_outside_clients.py
ARM_TESTS = tests/nnapi_py/test_*.py tests/neuron_py tests/platforms/test_phone.py \
	tests/delegate_core/engine/test_session.py tests/delegate_core/engine/test_in_interpreter.py \
	tests/delegate_core/framework
# qemu-user can't map a file's pages a second time, or start the ARM programs that a test has compiled.
ARM_LEFT_OUT = its_mapped_pages or test_c_source

.PHONY: demo test lint bench generate
.PHONY: test-installs test-torch test-litert-compiler test-browser test-aarch64 test-arm32 test-mappings-long
.PHONY: test-remote test-conform-long test-export-long test-models-long test-llm

demo: $(VENV)/.product
	$(BIN)/python -m delegate_core.graph.demo demo.tflite
	$(BIN)/nnapi run demo.tflite --driver stub

test: $(DEV)
	$(BIN)/pytest -n auto $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DEV)
	$(BIN)/python -m benchmarks $(ARGS)

generate: $(DEV)
	$(BIN)/python scripts/compile_declarations.py
	$(BIN)/python -m nnapi_py.ops > nnapi_py/operations.pyi
	$(BIN)/python -m nnapi_py.table.reference > docs/operations.md
	$(BIN)/python -m delegate_core.mapping.reference > docs/supported-ops.md
	$(BIN)/python docs/api.py > docs/api.md

test-installs: $(DEV)
	$(BIN)/pytest -m optin tests/platforms/test_installs.py $(ARGS)

test-torch: $(DEV)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pytest -m optin -k pytorch $(CLIENT_TESTS) $(ARGS)

test-litert-compiler: $(DEV) | $(VENV)/litert-compiler
	PYTHONPATH=$(VENV)/litert-compiler $(BIN)/pytest -m optin -k litert_compiles $(CLIENT_TESTS) $(ARGS)

test-browser: $(DEV)
	command -v chromium || $(SUDO) sh -c 'apt-get update && apt-get install --yes chromium'
	$(BIN)/pytest -m optin -k browser tests/delegate_core $(ARGS)
test-browser: SUDO = $(if $(filter 0,$(shell id -u)),,sudo)

test-aarch64:
	tests/platforms/arm.sh arm64 $(VENV)-arm64 -k 'not ($(ARM_LEFT_OUT))' $(or $(ARGS),$(ARM_TESTS))

# These cases leave TANH to TFLite, whose kernel for 32-bit ARM is less exact than they require.
test-arm32: ARM_LEFT_OUT += or skip1 or folded_again
test-arm32:
	tests/platforms/arm.sh armhf $(VENV)-armhf -k 'not ($(ARM_LEFT_OUT))' $(or $(ARGS),$(ARM_TESTS))

test-mappings-long: export NNAPI_EXAMPLES ?= 1000
test-mappings-long: $(DEV)
	$(BIN)/pytest -n auto tests/delegate_core/test_every_mapping.py $(ARGS)

test-models-long: $(DEV)
	$(BIN)/pytest -n auto -m optin tests/delegate_core/engine/test_corpus_models.py tests/delegate_core/graph $(ARGS)

test-conform-long: $(DEV)
	$(BIN)/pytest -n auto -m optin tests/stub_driver/conformance $(ARGS)

test-export-long: $(DEV)
	$(BIN)/pytest -n auto -m optin tests/delegate_core/exporting $(ARGS)

test-llm: $(DEV)
	$(BIN)/pytest -m optin tests/delegate_core/engine/test_llm_in_float16.py tests/delegate_core/mapping/test_small_weights.py $(ARGS)

test-remote: $(DEV)
	tests/platforms/remote.sh $(VENV)-remote $(BIN)/python $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The last release whose wheel has the MediaTek compiler.
$(VENV)/litert-compiler: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --target $@ ai-edge-litert==2.4.1

$(VENV)/.product: $(INSTALL_SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev-%: $(INSTALL_SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,$*]'
	touch $@ $(VENV)/.product
