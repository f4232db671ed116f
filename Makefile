# Runs on GNU Make 3.81, which is what macOS has.

export CARGO_TARGET_DIR := $(CURDIR)/target
# Guests build apart from the host, so that neither waits for the other's lock.
# They do without the host's LTO, which would optimise every library again for each guest.
AS_GUEST := CARGO_TARGET_DIR="$(CURDIR)/target/guests" CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
# Nothing that clippy checks is linked, so it need not compile SQLite.
NO_SQLITE := LIBSQLITE3_SYS_USE_PKG_CONFIG=1 SQLITE3_LIB_DIR=.
# Building compiles a plugin, so the tests find it ready.
TEST_CACHE := VIVARIUM_CACHE="$(CURDIR)/target/test-cache"
# rmcp would change the features of crates that Wasmtime uses, so it has a workspace of its own.
RMCP := --manifest-path tests/clients/rmcp/Cargo.toml
RMCP_SERVER := --manifest-path tests/servers/rmcp-counter/Cargo.toml
VIVARIUM := target/debug/vivarium

files-in = $(shell find $(1) \( -name target -o -name node_modules -o -name __pycache__ -o -name .vivarium \) -prune -o -type f -print)
crates-in = $(shell awk -F'"' 'FNR == 1 { named = 0 } /^name *=/ && !named++ { print "-p", $$2 }' \
	$(filter %/Cargo.toml,$(call files-in,$(1))) </dev/null)
plugin-file = target/plugins/$(notdir $(1)).wasm

PLUGIN_DIRS := $(patsubst %/plugin.toml,%,$(wildcard plugins/*/plugin.toml tests/guests/*/plugin.toml tests/servers/*/plugin.toml))
CONTRACT := $(call files-in,sdk/rust wit)
PYTHON_BUILDER := $(call files-in,host/package/wrap/python host/package/wrap/wit)

.PHONY: help demo test matrix fixture plugins c-plugins js-plugins python-plugins wrapped bench bench-programs soak lint binary wasm-target programs rmcp-client
.DELETE_ON_ERROR:

help:
	@echo 'make demo     serve this checkout through the files plugin, and use it'
	@echo 'make test     run every test'
	@echo 'make plugins  build every plugin and test guest into target/plugins'
	@echo 'make matrix   rewrite conformance/matrix.md from its catalogues'
	@echo 'make fixture  record what this version promises and stores, in tests/releases'
	@echo 'make bench    measure what docs/internals/performance.md reports, against the targets; make bench-NAME runs one part'
	@echo 'make soak     fuzz the parsers for ten minutes, kill a loaded host 200 times, survey npm and PyPI servers, and try cargo install'
	@echo 'make lint     run rustfmt, clippy, eslint, ruff and mypy'

demo: export VIVARIUM_CACHE := $(CURDIR)/target/demo/cache
demo: wasm-target
	cargo build --profile demo -p vivarium-cli
	$(AS_GUEST) target/demo/vivarium build plugins/files -o target/demo/files.wasm
	@scripts/demo target/demo/vivarium target/demo/files.wasm

test: binary plugins wrapped programs rmcp-client
	$(AS_GUEST) cargo test $(call crates-in,sdk/rust plugins)
	scripts/test

matrix: binary
	cargo test --color never -- --list >target/test-list.log 2>&1 || { cat target/test-list.log; exit 1; }
	target/debug/vivarium-matrix conformance target/test-list.log --write

# The plugin is built apart, so that its panic messages name no folder of this machine.
fixture: binary wasm-target programs
	CARGO_TARGET_DIR="$(CURDIR)/target/fixture" RUSTFLAGS="--remap-path-prefix=$(HOME)=home --remap-path-prefix=$(CURDIR)=." \
		$(TEST_CACHE) $(VIVARIUM) build tests/guests/heirloom -o target/fixture/heirloom.wasm
	cargo test --test e2e release::make -- --ignored

WITH_C := target/plugins/sqlite.wasm target/plugins/polyglot-c.wasm
WITH_NODE := $(foreach dir,$(PLUGIN_DIRS),$(if $(wildcard $(dir)/package.json),$(call plugin-file,$(dir))))
WITH_PYTHON := $(foreach dir,$(PLUGIN_DIRS),$(if $(wildcard $(dir)/pyproject.toml),$(call plugin-file,$(dir))))
# No test runs these, so only `make bench` builds them.
FOR_BENCH := target/plugins/echo-python.wasm target/plugins/echo-ts.wasm

plugins: $(filter-out $(WITH_NODE) $(WITH_PYTHON) $(WITH_C),$(foreach dir,$(PLUGIN_DIRS),$(call plugin-file,$(dir)))) c-plugins js-plugins python-plugins

# Without a C compiler for WASI, scripts/test leaves their suites out and says so.
c-plugins: binary wasm-target programs
	@if bash -c '. scripts/programs.sh; have zig 0.15'; then $(MAKE) $(WITH_C); \
	else echo 'warning: with no zig, left out $(WITH_C). Name them as targets to use another compiler.' >&2; fi

$(WITH_C): export PATH := $(CURDIR)/.tools/bin:$(PATH)
$(WITH_C): | programs
target/plugins/polyglot-c.wasm: $(call files-in,sdk/c)

js-plugins: binary programs
	@if bash -c '. scripts/programs.sh; have node 20'; then $(MAKE) $(filter-out $(FOR_BENCH),$(WITH_NODE)); \
	else echo 'warning: with no Node.js 20, left out $(filter-out $(FOR_BENCH),$(WITH_NODE))' >&2; fi

$(WITH_NODE): export PATH := $(CURDIR)/.tools/bin:$(PATH)
$(WITH_NODE): $(call files-in,sdk/js) | programs

python-plugins: binary programs
	@if bash -c '. scripts/programs.sh; have python3 3.10'; then $(MAKE) $(filter-out $(FOR_BENCH),$(WITH_PYTHON)); \
	else echo 'warning: with no Python 3.10, left out $(filter-out $(FOR_BENCH),$(WITH_PYTHON))' >&2; fi

$(WITH_PYTHON): export PATH := $(CURDIR)/.tools/bin:$(PATH)
$(WITH_PYTHON): $(call files-in,sdk/python) $(PYTHON_BUILDER) | programs

# The benchmark builds apart, as its dependencies have other features than the host's.
# `make bench BENCH_BINARY=PATH` measures another build of the host.
BENCH := PATH="$(CURDIR)/.tools/bin:$$PATH" $(AS_GUEST) target/bench/release/vivarium-bench
BENCH_PLUGINS := lookout counter reminders echo echo-python echo-ts glutton spout

bench-programs: programs wasm-target $(BENCH_PLUGINS:%=target/plugins/%.wasm) wrapped target/wrapped/cpython/bin/mcp-server-time
	$(if $(BENCH_BINARY),,cargo build --release -p vivarium-cli)
	cargo build --release -p vivarium-bench --target-dir target/bench
	cargo build --release $(RMCP) -p baselines --target-dir target/rmcp

bench: bench-programs
	$(BENCH)

bench-%: bench-programs
	$(BENCH) $*

soak: binary programs target/plugins/ledger.wasm target/wrapped/probe.wasm target/wrapped/cpython/bin/python3.14
	scripts/fuzz
	CRASH_KILLS=200 cargo test --test e2e crashes:: -- --nocapture
	FAULT_ROUNDS=8 cargo test --test e2e cluster::faults -- --nocapture
	command -v mongod || test -d .tools/mongodb || micromamba create -y -q -p "$(CURDIR)/.tools/mongodb" --override-channels -c conda-forge mongodb=8
	PATH="$$PATH:$(CURDIR)/.tools/mongodb/bin" cargo test --test e2e wrap::survey -- --ignored --nocapture
	cargo test --test e2e wrap::python:: -- --ignored
	scripts/check-install

# The benchmark is checked with the host, and the rmcp server as it is built, so that neither builds its macros again.
lint: wasm-target programs
	cargo fmt --all --check
	rustfmt --edition 2024 --check $(addprefix host/package/wrap/runtime/,main.rs build.rs skeleton/lib.rs)
	cargo fmt --manifest-path tests/fuzz/Cargo.toml --check
	cargo clippy --all-targets --workspace $(patsubst -p,--exclude,$(call crates-in,sdk/rust plugins tests/guests)) -- -D warnings
	cargo clippy --manifest-path tests/fuzz/Cargo.toml -- -D warnings
	$(AS_GUEST) $(NO_SQLITE) cargo clippy --target wasm32-wasip2 $(call crates-in,sdk/rust plugins tests/guests) -- -D warnings
	$(AS_GUEST) $(NO_SQLITE) cargo clippy --all-targets $(call crates-in,sdk/rust plugins) -- -D warnings
	scripts/with node 18 tests/clients/node_modules/.bin/eslint --config tests/clients/eslint.config.js --max-warnings 0 .
	scripts/with node 18 tests/clients/node_modules/.bin/tsc -p tests/clients/tsconfig.json
	scripts/with node 18 tests/clients/node_modules/.bin/tsc -p tests/clients/tsconfig.node.json
	scripts/with node 18 tests/clients/node_modules/.bin/tsc -p tests/clients/tsconfig.browser.json
	scripts/with node 18 tests/clients/node_modules/.bin/tsc -p tests/clients/tsconfig.wrap.json
	cargo fmt $(RMCP) -p rmcp-client -p baselines --check
	cargo clippy $(RMCP) --workspace --target-dir target/rmcp -- -D warnings
	cargo fmt $(RMCP_SERVER) --check
	$(AS_GUEST) cargo clippy $(RMCP_SERVER) --release --target wasm32-wasip2 -- -D warnings
	scripts/with ruff 0.17 ruff check --no-cache
	scripts/with ruff 0.17 ruff format --no-cache --check
	scripts/check-python-types
	scripts/with hadolint 2.15 hadolint deploy/Dockerfile
	scripts/with kubernetes-validate 1.37 kubernetes-validate --strict --quiet deploy/kubernetes/*.yaml
	scripts/check-lock-files

# --all-targets resolves features as `cargo test` does, so that a test's dependency cannot make Wasmtime build twice.
binary:
	cargo build --all-targets

rmcp-client:
	cargo build $(RMCP) --target-dir target/rmcp

wasm-target:
	@scripts/wasm-target

programs:
	@scripts/install-programs

# Node servers for the tests of `vivarium wrap`. The first builds the JavaScript runtime, into the tests' cache.
OURS := chatter crier loader lodger
OFFICIAL := everything filesystem memory sequential-thinking
official = @modelcontextprotocol/server-$(1)@2026.8.31
WRAP := $(TEST_CACHE) scripts/with node 20 $(VIVARIUM) wrap

# Without those programs, scripts/test leaves the suite out and says so.
wrapped: binary wasm-target programs
	@if bash -c '. scripts/programs.sh; have node 20 && have zig 0.15'; then \
		$(MAKE) target/wrapped/probe.wasm $(OURS:%=target/wrapped/%.wasm) $(OFFICIAL:%=target/wrapped/server-%.wasm) \
			target/wrapped/server-postgres.wasm target/wrapped/node/package.json target/wrapped/npm-10/package.json; fi
	@if bash -c '. scripts/programs.sh; have python3 3.10'; then \
		$(MAKE) target/wrapped/python-probe.wasm target/wrapped/mcp-server-time.wasm; fi

target/wrapped/probe.wasm: $(call files-in,tests/wrapped/probe $(addprefix host/package/wrap/,bundler launcher runtime wit)) | binary wasm-target programs
	$(WRAP) tests/wrapped/probe -o $@

define wrapped-rule
target/wrapped/$(1).wasm: $(call files-in,tests/wrapped/$(1)) target/wrapped/probe.wasm
	$(WRAP) tests/wrapped/$(1) -o $$@
endef
$(foreach name,$(OURS),$(eval $(call wrapped-rule,$(name))))

target/wrapped/server-%.wasm: target/wrapped/probe.wasm
	$(WRAP) npm:$(call official,$*) -o $@

target/wrapped/server-postgres.wasm: target/wrapped/probe.wasm
	$(WRAP) npm:@modelcontextprotocol/server-postgres@0.6.2 -o $@

target/wrapped/node/package.json:
	scripts/with node 20 npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund \
		$(foreach name,$(OFFICIAL),$(call official,$(name)))

# Python servers for the same tests. Each takes a snapshot and a compilation of its own, so there are only two.
TIME_SERVER := mcp-server-time==2026.10.19
WRAP_PYTHON := $(TEST_CACHE) scripts/with python3 3.10 $(VIVARIUM) wrap

target/wrapped/python-probe.wasm: $(call files-in,tests/wrapped/python-probe) $(PYTHON_BUILDER) | binary programs
	@mkdir -p $(@D)
	$(WRAP_PYTHON) tests/wrapped/python-probe --with ./tests/wrapped/python-probe/library -o $@

target/wrapped/mcp-server-time.wasm: $(PYTHON_BUILDER) | binary programs
	@mkdir -p $(@D)
	$(WRAP_PYTHON) pypi:$(TIME_SERVER) -o $@

target/wrapped/cpython/bin/mcp-server-time: | target/wrapped/cpython/bin/python3.14
	$(@D)/python3.14 -m pip install --quiet --only-binary=:all: $(TIME_SERVER)

# The survey and the benchmark compare wrapped Python servers with this.
target/wrapped/cpython/bin/python3.14:
	micromamba create --yes --quiet --prefix "$(CURDIR)/target/wrapped/cpython" --override-channels --channel conda-forge python=3.14 pip

# The npm of Node.js 20, which runs some scripts that it is told to ignore.
target/wrapped/npm-10/package.json:
	scripts/with node 20 npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund npm@10.8.2

# The binary is order-only: a change to the host does not rebuild every plugin.
define plugin-rule
$(call plugin-file,$(1)): $(call files-in,$(1)) $(CONTRACT) | binary wasm-target
	@mkdir -p $$(@D)
	$(AS_GUEST) $(TEST_CACHE) $(VIVARIUM) build $(1) -o $$@
endef
$(foreach dir,$(PLUGIN_DIRS),$(eval $(call plugin-rule,$(dir))))
