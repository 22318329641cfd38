// The objects that a program makes through uverbs, and their events.
#pragma once

#include <infiniband/mlx5dv.h>

#include "fabric.h"

enum kind { PD, AH, MR, MW, CQ, SRQ, QP, KINDS };

// An open uverbs node.
struct context {
    const struct adapter *adapter;
    int async_pipe; // our end, or -1 before the first command
};

struct completion_channel {
    int pipe; // our end
};

// The first member of every object. Protection domains and address handles have no more than this.
struct object {
    LIST_ENTRY(object) link;
    enum kind kind;
    uint32_t handle;
    struct context *context;
    struct object *pd;     // NULL for a domain and for a completion queue
    unsigned users;        // objects that keep this one from being destroyed
    uint64_t user_handle;  // what libibverbs calls it in an event
    uint32_t async_events; // raised so far
    bool taken_over;       // a test plays the adapter for it
};

// A ring in the program's memory, as libmlx5 lays it out.
struct ring {
    char *base;
    uint32_t size; // entries: a power of two, or 0
    uint32_t stride;
    uint32_t done;    // entries that the adapter has taken or, in a completion queue, written
    __be32 *doorbell; // the doorbell record: entries that the program has posted or polled
};

static inline void *ring_entry(const struct ring *ring, uint32_t index)
{
    return ring->base + (size_t)(index % ring->size) * ring->stride;
}

static inline uint32_t ring_doorbell(const struct ring *ring)
{
    return be32toh(__atomic_load_n(ring->doorbell, __ATOMIC_ACQUIRE));
}

// Entries that are posted and not yet taken. The doorbell counts in 16 bits.
static inline uint16_t ring_pending(const struct ring *ring)
{
    return ring->size ? ring_doorbell(ring) - ring->done : 0;
}

// Queue pair numbers, packet sequence numbers and the indices of a completion queue have 24 bits.
enum { MASK_24 = 0xffffff, ANY_QP = MASK_24 };

// A region or a window. Its key is its handle, followed by eight bits that vary.
struct memory_key {
    struct object object;
    uint32_t key;
    uint32_t access;
    uint64_t iova; // the address that requests use for its first byte
    uint64_t length;
    uint64_t start; // the first byte: in the process for a region, in the parent for a window
    // Windows only:
    bool unbound;
    bool type_2;
    uint32_t parent_key;
    uint32_t owner; // the number of the queue pair that may use it, or ANY_QP
};

#define NOT_ARMED UINT32_MAX

struct cq {
    struct object object;
    struct ring ring;
    struct completion_channel *channel;
    uint32_t completion_events; // raised so far
    uint32_t arm_command;       // or NOT_ARMED
    uint32_t solicited;         // `ring.done` after the last solicited or failed entry
    bool overrun;
    int (*provider_start_poll)(struct ibv_cq_ex *, struct ibv_poll_cq_attr *); // while counting
};

struct srq {
    struct object object;
    struct ring ring;
    uint16_t head; // the entries form a linked list
    uint32_t limit;
};

struct qp {
    struct object object;
    enum ibv_qp_type type;
    uint32_t number;
    uint32_t user_index; // what libmlx5 calls it in a completion
    struct ring sq, rq;
    struct cq *send_cq, *recv_cq;
    struct srq *srq;
    struct ib_uverbs_query_qp_resp attr;
    bool scatters_to_cqe;   // short payloads travel in the completion
    bool owes_last_wqe;     // IBV_EVENT_QP_LAST_WQE_REACHED is due
    uint64_t stalled_since; // when the first request was first found undeliverable, or 0
};

// objects.c

LIST_HEAD(object_list, object);
extern struct object_list objects[KINDS];

// A zeroed object of `size` bytes, which uses `pd` unless that is NULL. Returns NULL when handles run out.
void *create_object(enum kind kind, size_t size, struct context *context, struct object *pd);
// Returns EBUSY if another object uses it.
int destroy_object(struct object *object);
void destroy_objects_of(struct context *context);
// After a fork: the objects are the parent's.
void forget_objects(void);

// These return NULL if there is no such object.
void *find_object(enum kind kind, uint32_t handle);
void *find_own_object(struct context *context, enum kind kind, uint32_t handle);
struct qp *find_qp(const struct adapter *adapter, uint32_t number);

extern __thread uint32_t reused_qp_number; // for the next queue pair, unless it is 0
uint32_t qp_number_for(uint32_t handle);
bool is_of_another_process(uint32_t qp_number);

// events.c

// Makes a pipe for events. Returns 0 or an errno.
int open_event_pipe(int *programs_end, int *our_end);
void raise_async_event(struct object *about, enum ibv_event_type type);
void raise_completion_event(struct cq *cq);
// Each takes back the unread events about an object, and returns how many the program has read.
uint32_t retract_async_events(struct object *about);
uint32_t retract_completion_events(struct cq *cq);
