# make bandwidth   the RDMA write table, on the host's device or in a Soft-RoCE guest
# make test        every test; KERNEL=6.1 selects the guest's other kernel
# make test-connectx   only those on libmlx5 over the stand-in adapter, which need no guest
# make build       every program, in target/release/ and target/release/examples/
# make bench       our costs beside C's; ARGS=host or ARGS=fabric runs one half
# make instructions   fails if a write takes over 3% more instructions; ARGS=--record accepts a change
# make check-install   packages the crates, and builds and runs them outside the checkout

CARGO ?= cargo
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
FEATURES := tokio,serde,tracing
TEST := $(CARGO) test --workspace --features $(FEATURES)
# The suites that run on every fabric.
PORTABLE := verbs connections program_hello program_bandwidth program_pingpong

ifdef KERNEL
export RDMA_LAB_KERNEL := $(KERNEL)
endif

.PHONY: build test test-connectx bandwidth bench instructions check-install setup lab

# rdma-doctor has a cargo call of its own: in a shared one it would get the library's default
# features, and link the libibverbs whose absence it has to be able to report.
build: lab
	$(CARGO) build --release -p rdma-doctor
	$(CARGO) build --release --examples --features tokio

test: lab test-connectx
	SAFE_RDMA_TEST_FABRIC=soft-roce $(TEST)

test-connectx: setup
	$(CARGO) build --workspace --examples --bins --features $(FEATURES)
	SAFE_RDMA_TEST_FABRIC=connectx-infiniband $(TEST) $(PORTABLE:%=--test %)
	SAFE_RDMA_TEST_FABRIC=connectx-roce $(TEST) $(PORTABLE:%=--test %)

# Soft-RoCE under emulation is slow, so the guest gets 20 writes a size; an adapter gets the default.
bandwidth: lab
	$(CARGO) build --release --example write_bw
	$(RELEASE)/rdma-lab --with $(RELEASE)/examples/write_bw \
		sh -c 'exec write_bw --loopback -a $${RDMA_LAB_GUEST:+-n 20}'

bench: build
	$(CARGO) bench --bench speed --features tokio -- $(ARGS)

instructions: setup
	$(CARGO) bench --bench speed --features tokio -- instructions $(ARGS)

check-install: setup
	tools/check-install

lab: setup
	$(CARGO) build --release -p rdma-lab

setup:
	@tools/setup
