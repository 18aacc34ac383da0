PYTHON ?= python3
# For `make test-free-threaded`. `make bench` uses it only where you give it.
FREE_THREADED_PYTHON ?= python3.14t
# postgresql or mariadb
DATABASE ?= postgresql
# A conda-forge version such as 3.13.7, or `system`. The default is in scripts/service.
RABBITMQ_VERSION ?=
# `strict` runs the fault tests alone, on nodes that are set up as a host would.
BROKER ?=
PYTEST_ARGS ?=
# Pytest's processes. Five fill two cores, and more only slow the tests down there.
WORKERS ?= 5
# `make bench BENCH_ARGS=--help` lists them.
BENCH_ARGS ?=
# `make chaos CHAOS_ARGS=--help` lists them.
CHAOS_ARGS ?=
# For each fuzz target.
FUZZ_SECONDS ?= 300

# The Rust tests mostly wait for their servers, so the default of one for each core is too few.
export RUST_TEST_THREADS ?= 6
export BROKER DATABASE RABBITMQ_VERSION
export PATH := $(CURDIR)/.venv/bin:$(PATH)

BIN := .venv/bin
DEBUG := $(or $(CARGO_TARGET_DIR),target)/debug
LIBRARY := $(DEBUG)/lib_native.$(if $(filter Darwin,$(shell uname -s)),dylib,so)
# With the default ones, these are all the features that users may turn on.
FEATURES := rmq/plan,rmq/testing,rmq/traces
# The crates that users depend on.
PUBLISHED := --package rmq-protocol --package rmq --package rmq-sqlx
MODULE := python/django_rmq/_native.abi3.so
# tests/support/scheduling.py makes the groups, and puts them in order.
IN_PARALLEL = -n $(WORKERS) --dist loadgroup --no-loadscope-reorder
QUICK_TESTS := tests/api tests/failures/test_retries.py tests/fake/test_same_handling.py \
	tests/messages/test_typed_handlers.py tests/messages/test_middleware.py --ignore tests/api/test_typing.py

.PHONY: build lint services test test-quick quick-rust quick-python test-surface test-features
.PHONY: test-free-threaded test-package test-install test-upgrade
.PHONY: chaos fuzz bench broker demo demo-admin clean

# The module is renamed into place, because writing over a loaded one crashes its process.
# Where PYTHONDONTWRITEBYTECODE is set, each process of the tests would compile the package again.
build: .venv/.installed
	cargo build --workspace
	@cmp -s $(LIBRARY) $(MODULE) || \
		{ cp $(LIBRARY) $(MODULE).$$$$.so && mv $(MODULE).$$$$.so $(MODULE); }
	@$(BIN)/python -m compileall -q python tests

# $(call install-venv,PYTHON,DEPENDENCY GROUP)
define install-venv
test -x $(@D)/bin/python || $(1) -m venv $(@D)
$(@D)/bin/python -m pip install --quiet --disable-pip-version-check 'pip>=25.1'
$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --group $(2)
echo "$$PWD/python" > "$$($(@D)/bin/python -c \
	'import sysconfig; print(sysconfig.get_path("purelib"))')/django_rmq_rs.pth"
touch $@
endef

.venv/.installed: pyproject.toml
	$(call install-venv,$(PYTHON),dev)

.venv-free-threaded/.installed: pyproject.toml
	$(call install-venv,$(FREE_THREADED_PYTHON),any-python)

lint: .venv/.installed
	cargo fmt --all --check
	cargo fmt --all --check --manifest-path benches/Cargo.toml
	cargo fmt --all --check --manifest-path fuzz/Cargo.toml
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy --package rmq --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --no-deps --package rmq-protocol --package rmq --features $(FEATURES)
	RUSTDOCFLAGS='-D warnings' cargo doc --no-deps --package rmq-sqlx
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# They are installed first, so that no test's timeout has to cover a download.
services:
	for service in rabbitmq $(DATABASE) chromium openssl; do scripts/service $$service >/dev/null || exit; done

# The Rust tests go first. Beside pytest's busy processes, some of them wait too long for a core.
test: build lint services
ifeq ($(BROKER),strict)
	$(BIN)/pytest $(IN_PARALLEL) tests/faults tests/failures tests/consuming $(PYTEST_ARGS)
else
	cargo test --workspace --no-run
	$(DEBUG)/rmq-testkit run -- sh -c '$(MAKE) test-features && cargo test --workspace && \
		$(BIN)/pytest $(IN_PARALLEL) "$$@"' sh $(PYTEST_ARGS)
endif

# The engine's unit tests and the protocol's need no broker, so they run while it starts.
test-quick: build
	scripts/service rabbitmq >/dev/null
	cargo test --workspace --lib --test core --no-run
	$(MAKE) --no-print-directory --jobs 2 quick-rust quick-python

quick-rust:
	cargo test --workspace --lib --test core --quiet -- --skip tests::properties

quick-python:
	$(DEBUG)/rmq-testkit run -- $(BIN)/pytest -q -n 3 --dist loadfile $(QUICK_TESTS)

test-surface: .venv/.installed
	scripts/service semver-checks >/dev/null
	$(BIN)/pytest tests/surface/test_python.py tests/surface/check_rust.py

# The workspace's own build has every feature. This one has none.
test-features:
	tree=$$(cargo tree --package rmq --no-default-features --edges normal --prefix none) && \
		! echo "$$tree" | grep -E '^(hyper|opentelemetry|prometheus|rustls|ureq)'
	cargo test --package rmq --no-default-features --test no_features

# Its module stands beside the abi3 one. It has its own build folder, so neither rebuilds the other.
test-free-threaded: FREE_BIN := $(CURDIR)/.venv-free-threaded/bin
test-free-threaded: build services .venv-free-threaded/.installed
	PYO3_PYTHON=$(FREE_BIN)/python cargo build --package rmq-python --target-dir target/free-threaded
	install target/free-threaded/debug/$(notdir $(LIBRARY)) python/django_rmq/_native$$( \
		$(FREE_BIN)/python -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')
	$(FREE_BIN)/python -m compileall -q python
	PATH="$(FREE_BIN):$$PATH" $(DEBUG)/rmq-testkit run -- pytest $(IN_PARALLEL) $(PYTEST_ARGS)

# A package lacks the workspace's profile, and another one would rebuild every dependency.
# Without the patches, cargo would build each against the others as it first cached their version.
test-package:
	CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_DEV_OPT_LEVEL=1 cargo package --allow-dirty $(PUBLISHED) \
		--config 'patch.crates-io.rmq.path="crates/rmq"' \
		--config 'patch.crates-io.rmq-protocol.path="crates/rmq-protocol"'

chaos: build
	$(BIN)/python -m tests.chaos $(CHAOS_ARGS)

test-install: build
	$(BIN)/pytest tests/install/check_installs.py

test-upgrade: build
	$(BIN)/pytest tests/upgrade/check_upgrade.py

# Needs a nightly toolchain and `cargo install cargo-fuzz`.
fuzz:
	for target in connection properties; do \
		cargo +nightly fuzz run --codegen-units 16 $$target -- -max_total_time=$(FUZZ_SECONDS) \
			-len_control=10 -malloc_limit_mb=16 -timeout=10 -print_final_stats=1 || exit; \
	done

bench: .venv/.installed
	cargo build --package rmq-testkit
	$(BIN)/python -m benches.harness $(BENCH_ARGS)

broker: build
	@scripts/service rabbitmq >/dev/null
	@$(DEBUG)/rmq-testkit run -- sh -c 'trap "exit 0" INT TERM; \
		echo "RabbitMQ runs until Ctrl-C. In your other terminals: export RMQ_URL=$$RMQ_TEST_URL"; \
		while sleep 1; do :; done'

# RMQ_URL points them at an existing broker.
demo demo-admin: build
	@test -n "$$RMQ_URL" || scripts/service rabbitmq >/dev/null
	$(BIN)/python examples/shop/demo.py $(if $(filter demo-admin,$@),--admin)

clean:
	rm -rf target fuzz/target dist .venv .venv-free-threaded .services .mypy_cache .pytest_cache .ruff_cache python/django_rmq/*.so
	find . -name __pycache__ -type d -prune -exec rm -rf {} +
