// The kernel's side of rdma_cm, for reliable connections between the ids of one process.
//
// It does the work of Linux's ucma.c, cma.c and cm.c. A message of the InfiniBand connection manager is a
// function call on the peer's id. Commands return 0 or an errno.
#pragma once

#include <rdma/rdma_user_cm.h>

#include "fabric.h"

// The numbers of librdmacm's rdma_cm_event_type, whose header cannot be included beside the kernel's.
enum cm_event_type {
    CM_ADDR_RESOLVED = 0,
    CM_ADDR_ERROR = 1,
    CM_ROUTE_RESOLVED = 2,
    CM_CONNECT_REQUEST = 4,
    CM_CONNECT_RESPONSE = 5,
    CM_UNREACHABLE = 7,
    CM_REJECTED = 8,
    CM_ESTABLISHED = 9,
    CM_DISCONNECTED = 10,
    CM_TIMEWAIT_EXIT = 15,
};

// In the order of an id's life. REQUEST_SENT and all later states belong to a connection.
enum cm_state {
    IDLE,
    BOUND,
    LISTENING,
    RESOLVING, // nobody has the address, and the id waits for its time limit
    ADDRESS_RESOLVED,
    ROUTE_RESOLVED,
    REQUEST_SENT,
    REQUEST_RECEIVED,
    REPLY_SENT,
    REPLY_RECEIVED,
    ESTABLISHED,
    DISCONNECT_SENT,
    DISCONNECT_RECEIVED,
    TIME_WAIT,
    CLOSED,
};

struct cm_event {
    TAILQ_ENTRY(cm_event) link;
    struct cm_id *id; // of a connection request: the listener, while `response` names the new id
    struct rdma_ucm_event_resp response;
};

// An open rdma_cm node.
struct cm_channel {
    int fd; // an eventfd that counts `events`
    TAILQ_HEAD(, cm_event) events;
};

struct cm_path {
    const struct adapter *remote;
    uint8_t traffic_class;
    uint8_t packet_life_time; // a timeout code
};

// What the two ends have agreed on for this end's queue pair.
struct cm_terms {
    uint32_t remote_qp_number;
    uint32_t send_psn, receive_psn;
    uint8_t incoming_reads, outgoing_reads;
    uint8_t retries, rnr_retries;
};

struct cm_id {
    LIST_ENTRY(cm_id) link;
    uint32_t handle;
    struct cm_channel *channel;
    uint64_t user_handle; // 0 in the id of a request until that is accepted; without one it gets no events
    uint32_t events_reported;
    enum cm_state state;
    uint64_t deadline; // of what this state waits for, or 0

    // Options
    uint8_t type_of_service;
    bool reuses_address;
    bool one_family, one_family_is_set;
    uint8_t ack_timeout;
    bool ack_timeout_is_set;

    bool holds_port;
    struct ip_port local, remote;
    const struct adapter *adapter; // NULL under a wildcard
    unsigned backlog;              // how many more requests may wait unread
    struct cm_path path;

    struct cm_id *peer;
    struct cm_terms terms;
    struct rdma_ucm_connect request; // kept for sending again
    unsigned requests_sent;
};

// cm_channels.c

LIST_HEAD(cm_id_list, cm_id);
extern struct cm_id_list cm_ids;

// Returns a descriptor, or -1 with errno set.
int open_cm_channel(void);
void close_cm_channel(struct cm_channel *channel);
struct cm_id *create_cm_id(struct cm_channel *channel);
struct cm_id *find_cm_id(uint32_t handle);
void destroy_cm_id(struct cm_id *id);
void migrate_cm_id(struct cm_id *id, struct cm_channel *to);
// After a fork: the ids are the parent's.
void forget_cm_ids(void);

void report(struct cm_id *id, enum cm_event_type type, int status);
// `details` need not name the id, except for the new one in a connection request.
void report_in_full(struct cm_id *id, const struct rdma_ucm_event_resp *details);
// Returns EAGAIN if no event waits.
int take_cm_event(struct cm_channel *channel, void *response, size_t size);

// cm_addresses.c

int cm_bind(struct cm_id *id, struct ip_port address);
int cm_listen(struct cm_id *id, uint32_t backlog);
int cm_resolve_address(struct cm_id *id, const struct ip_port *source, struct ip_port destination,
                       uint32_t timeout_ms);
int cm_resolve_route(struct cm_id *id);
// The listener for a client's request. Otherwise NULL, and whether anybody listens on that adapter and port.
struct cm_id *find_listener(const struct cm_id *client, bool *port_is_known);

// cm_connections.c

int cm_connect(struct cm_id *id, const struct rdma_ucm_connect *in);
int cm_accept(struct cm_id *id, const struct rdma_ucm_accept *in);
int cm_reject(struct cm_id *id, const struct rdma_ucm_reject *in);
int cm_notify(struct cm_id *id, const struct rdma_ucm_notify *in);
int cm_disconnect(struct cm_id *id);
// Tells the peer whatever it hears when this id is destroyed.
void abandon_connection(struct cm_id *id);
void run_cm_timers(void);

// cm_queries.c

int cm_query(const struct cm_id *id, const struct rdma_ucm_query *in, size_t response_size);
int cm_query_route(const struct cm_id *id, const struct rdma_ucm_query *in, size_t response_size);
int cm_init_qp_attr(const struct cm_id *id, const struct rdma_ucm_init_qp_attr *in);

// cm_commands.c

// Never blocks: waiting for an event is the caller's job when this returns EAGAIN.
int cm_command(struct cm_channel *channel, const void *bytes);
