# make bandwidth   the RDMA write table: on the host's device, or else in a Soft-RoCE guest, or else simulated
# make test        the tests, as far as this machine can run them; KERNEL=6.1 selects the guest's other kernel
# make test-all    the same, but fails if there is one that it cannot
# make test-sim    only those on a simulated ConnectX, which need nothing but Rust
# make test-profiles   the same on the other kinds of simulated adapter; not part of make test
# make test-connectx   only those on libmlx5 over the stand-in adapter, which need no guest
# make test-direct     a part of those: the direct path beside libmlx5, and under valgrind
# make test-iwarp  verbs, connections and the programs on Soft-iWARP, in the guest; not part of make test
# make test-adapter DEVICE=mlx5_0 ADDRESS=10.20.0.1   the tests that change nothing, on your adapter; writes REPORT
# make build       every program, in target/release/ and target/release/examples/
# make bench       our instructions beside C's and perftest's, and one timing; ARGS=host or ARGS=fabric runs one half
# make instructions   fails if a write or a round trip takes over 3% more instructions; ARGS=--record accepts a change
# make check-install   packages the crates, and builds and runs them outside the checkout

CARGO ?= cargo
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
FEATURES := tokio,tower,serde,tracing,sim
TEST := $(CARGO) test --workspace --features $(FEATURES)
# The suites that run on every fabric.
PROGRAMS := program_hello program_bandwidth program_pingpong program_store
PORTABLE := verbs connections $(PROGRAMS)
# Slow tests that are not about the transport, which Soft-iWARP need not repeat. SKIP= runs them too.
SKIP ?= formats:: peak:: byte_forms:: pools:: two_hundred_connections bad_flags outlasts_the_timeout every_size \
	a_warm_client a_long_list any_name_is twenty_kills memory_does_not_grow a_full_disk
REPORT ?= adapter-report.txt
# The suites that need no device. .ci/run builds host_loading with a feature of its own.
HOST_ONLY := $(filter-out host_loading,$(basename $(notdir $(wildcard tests/host_*))))
BUILD_WRITE_BW := $(CARGO) build --release -p bandwidth --example write_bw

ifdef KERNEL
export RDMA_LAB_KERNEL := $(KERNEL)
endif

.PHONY: build test test-all test-sim test-profiles test-connectx test-direct test-guest test-iwarp test-adapter test-host test-programs
.PHONY: bandwidth bandwidth-real bandwidth-sim bench instructions check-install setup try-setup lab

# rdma-doctor has a cargo call of its own: in a shared one it would get the library's default
# features, and link the libibverbs whose absence it has to be able to report.
build: lab
	$(CARGO) build --release -p rdma-doctor
	$(CARGO) build --release --examples --features tokio

test: try-setup
	@MAKE='$(MAKE)' tools/run-tests

test-all: setup
	@MAKE='$(MAKE)' tools/run-tests --all

test-sim:
	SAFE_RDMA_TEST_FABRIC=sim-connectx $(TEST) --test verbs --test connections --test program_store

test-profiles:
	for profile in connectx-infiniband broadcom iwarp omni-path; do \
		SAFE_RDMA_TEST_FABRIC=sim-$$profile $(TEST) --test verbs --test connections --test program_store || exit; \
	done
	SAFE_RDMA_TEST_FABRIC=sim-connectx-infiniband-vf $(TEST) --test program_store

test-connectx: try-setup test-programs
	SAFE_RDMA_TEST_FABRIC=connectx-infiniband $(TEST) $(PORTABLE:%=--test %)
	SAFE_RDMA_TEST_FABRIC=connectx-roce $(TEST) $(PORTABLE:%=--test %)
	$(TEST) --test adapter_report
	[ "$$(uname -m)" != x86_64 ] || $(MAKE) --no-print-directory test-direct

# What test-connectx has not yet run on the direct path.
test-direct: export SAFE_RDMA_TEST_FABRIC := connectx-infiniband
test-direct: export SAFE_RDMA_TEST_DIRECT := 1
test-direct:
	$(TEST) --test direct --test connections
	[ "$$SAFE_RDMA_TEST_VALGRIND" = 0 ] || SAFE_RDMA_TEST_VALGRIND=1 $(TEST) --test direct --test verbs -- \
		comparison::random lifecycle:: sharing::of_several transfers:: lists:: inline:: completions:: promises:: --skip with_windows

# This includes the tests of test-host.
test-guest: lab
	SAFE_RDMA_TEST_FABRIC=soft-roce $(TEST)

test-iwarp: lab test-programs
	SAFE_RDMA_TEST_FABRIC=soft-iwarp $(TEST) $(PORTABLE:%=--test %) --test program_doctor -- $(SKIP:%=--skip %)

# It installs nothing, so it does not depend on setup.
test-adapter:
	@[ -n '$(DEVICE)' ] && [ -n '$(ADDRESS)' ] || \
		{ echo "usage: make test-adapter DEVICE=mlx5_0 ADDRESS=10.20.0.1 (the IPv4 address of its interface)" >&2; exit 2; }
	@$(MAKE) --no-print-directory test-programs
	@tools/adapter/run '$(DEVICE)' '$(ADDRESS)' '$(REPORT)' $(TEST) $(PORTABLE:%=--test %)

test-host: test-programs
	$(TEST) --lib --bins --test doctor $(HOST_ONLY:%=--test %)

test-programs:
	$(CARGO) build --workspace --examples --bins --features $(FEATURES)

bandwidth: try-setup
	@reason=$$(tools/lacks rdma); \
	[ -z "$$reason" ] || echo "bandwidth: this machine has no RDMA adapter, and cannot run the guest: $$reason" >&2; \
	if [ -n "$$reason$$SAFE_RDMA_SIM" ]; then target=bandwidth-sim; else target=bandwidth-real; fi; \
	$(MAKE) --no-print-directory $$target

# Soft-RoCE under emulation is slow, so the guest gets 20 writes a size; an adapter gets the default.
bandwidth-real: lab
	$(BUILD_WRITE_BW) --features real
	$(RELEASE)/rdma-lab --with $(RELEASE)/examples/write_bw \
		sh -c 'exec write_bw --loopback -a $${RDMA_LAB_GUEST:+-n 20}'

bandwidth-sim:
	$(BUILD_WRITE_BW) --features simulated
	SAFE_RDMA_SIM=$${SAFE_RDMA_SIM:-connectx} $(RELEASE)/examples/write_bw --loopback -a -n 200

bench: setup build
	$(CARGO) bench --bench speed --features tokio -- $(ARGS)

instructions: setup
	$(CARGO) bench --bench speed --features tokio -- instructions $(ARGS)

check-install: setup
	tools/check-install

lab: try-setup
	$(CARGO) build --release -p rdma-lab

setup:
	@tools/setup

# For what can do without the packages. An inner make does not try again.
try-setup:
	@[ $(MAKELEVEL) != 0 ] || tools/setup || echo "setup: going on without" >&2
