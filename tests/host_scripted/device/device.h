// A verbs device and a connection manager, loaded with LD_PRELOAD, that do nothing until a test tells them to.
//
// It combines the harshest habits of real providers, and notes a complaint whenever its caller
// breaks a rule of libibverbs.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <valgrind/memcheck.h>

// What a test can set or read by name, with the defaults. A countdown is off while it is negative.
#define KNOBS(X) \
	X(vendor, 0x02c9) X(extended, 1) X(windows, 1) X(timestamps, 1) X(on_demand, 1) X(dma_buf, 1) \
	X(atomics, 1) X(sets_segments, 1) X(segments, MOST_SEGMENTS) X(read_segments, MOST_SEGMENTS) \
	X(incoming_reads, 16) X(outgoing_reads, 16) X(most_inline, 64) \
	X(clamps_inline, 0)     /* hns */ \
	X(stamps_hide_lid, 0)   /* mlx4 */ \
	X(keeps_completions, 0) /* Soft-RoCE */ \
	X(slow_flush, 0)        /* a stopped queue pair flushes only as the test tells it to */ \
	X(refuses_stop, 0)      /* a queue pair cannot be stopped */ \
	X(window_key, 0)        /* the key of every new window, or 0 for a fresh one each time */ \
	X(last_receive_lag, 0)  /* reads of the events until a stopped queue pair ends one more shared receive */ \
	X(unknown_events, 0)    /* how many events of a kind from the future are waiting */ \
	X(receive_opcode, IBV_WC_RECV) X(receive_flags, 0) X(receive_word, 0) /* of the next deliveries */ \
	X(receive_bytes, 0)     /* the address of what they carry, or 0 for a fill */ \
	X(peer_depth, 16) X(peer_message_size, 4096) /* in the handshake of a connection's peer */ \
	X(newest_pair, 0) X(newest_id, 0) X(accepted, 0) X(device_lists, 0) \
	X(link_layer, IBV_LINK_LAYER_INFINIBAND) X(lid, 7) X(mtu, IBV_MTU_4096) X(needs_grh, 0) \
	X(longest, 1 << 30) X(pkey0, 0xffff) X(pkey1, 0) \
	X(create_countdown, -1) X(destroy_countdown, -1) X(poll_countdown, -1) \
	X(post_countdown, -1) X(post_manner, NAMES_IT) X(post_code, EINVAL) \
	X(objects, 0) X(posted, 0) X(chains, 0) X(batches, 0) X(last_access, 0) X(clock, 1000)

// How a post fails.
enum { NAMES_IT, SAYS_NOTHING, POSTS_ALL, NAMES_A_STRANGER };
enum { MOST_SEGMENTS = 4, LONGEST_DATA = 256, SCATTERED = 64, GIDS = 8 };

#define FIELD(name, value) int64_t name;
extern struct knobs { KNOBS(FIELD) } knobs;
extern struct ibv_device device;

// A request, as the test sees it when it is carried out.
struct request {
	uint64_t remote_address;
	uint32_t opcode, flags, remote_key, word, length;
	uint8_t data[LONGEST_DATA];
};

struct work {
	struct work *next;
	uint64_t id;
	struct request request;
	int count;
	struct ibv_sge list[MOST_SEGMENTS];
	struct ibv_ah *address;
	struct ibv_mw *window;
	// From when it is in a completion queue.
	struct ibv_wc completion;
	struct qp *pair;
	long timestamp, frees;
	bool receive;
	uint32_t scatter;
};

struct list { struct work *first, *last; long length; };

struct cq {
	union { struct ibv_cq plain; struct ibv_cq_ex ex; };
	struct list entries;
	struct work *current;
	bool armed, fired;
	long unacknowledged;
};

struct srq { struct ibv_srq base; struct list receives; long depth, used; };
struct ah { struct ibv_ah base; struct ibv_ah_attr route; };
struct mr { struct ibv_mr base; unsigned access; bool on_device; };

struct qp {
	struct ibv_qp_ex ex;
	struct ibv_qp_cap cap;
	struct ibv_qp_attr attributes;
	struct list sends, staged, receives;
	// Slots come back when a completion is polled.
	long send_slots, receive_slots, silent;
	bool extended, last_receive_reached;
	long unacknowledged, groups;
};

enum kind { CONTEXT, DOMAIN, REGION, WINDOW, CHANNEL, QUEUE, PAIR, SHARED, ADDRESS, EVENT_CHANNEL, ID };
extern struct object { struct object *next; enum kind kind; void *self, *parents[4]; bool stuck; } *objects;
#define EACH(type, name, wanted) \
	for (struct object *o = objects; o; o = o->next) \
		for (type *name = o->self; name && o->kind == wanted; name = NULL)

// Makes a zeroed object with up to four parents, or takes one off the list. Either can be scripted to fail.
void *make(enum kind kind, size_t size, void *a, void *b, void *c, void *d);
int unlist(void *self, void *known_as);

// Where a test can run code of its own inside a call. `reach` is called without the lock.
enum moment { BEFORE_POLL, AFTER_POLL, AFTER_CONNECTION_EVENT, BEFORE_EVENT_CHANNEL };
void reach(enum moment moment);

// One lock for everything, which a batch or an extended poll holds from its start to its end.
int enter(const char *call);
void leave(int *entered);
#define LOCKED __attribute__((cleanup(leave))) int entered = enter(__func__)

void complain(const char *call, const char *rule);
#define REQUIRE(rule) ((rule) || (complain(__func__, #rule), false))

static inline bool strikes(int64_t *countdown) { return *countdown >= 0 && (*countdown)-- == 0; }

void install_data_path(struct ibv_context_ops *ops);
void install_batches(struct ibv_qp_ex *ex, uint64_t operations);
void install_extended_poll(struct ibv_cq_ex *ex, uint64_t fields);
int required(enum ibv_qp_type type, enum ibv_qp_state to);
void stop(struct qp *qp);
void flush_shared_receive(struct qp *qp);
bool is_being_bound(struct ibv_mw *window);
void discard(struct list *list);
void purge(struct qp *qp);
bool in_use(uint32_t local_key, struct ibv_ah *address);
