// Making and ending connections: request, reply, ready-to-use, reject, disconnect, and their time limits.
#include <infiniband/verbs.h>

#include "cm.h"

// Private data always arrives at the full size of its field, filled up with zeros.
enum { REQUEST_DATA = 56, REPLY_DATA = 196, REJECT_DATA = 148 };

enum reject_reason {
    REJECT_TIMEOUT = 4,
    REJECT_INVALID_SERVICE_ID = 8,
    REJECT_CONSUMER_DEFINED = 28,
    REJECT_VENDOR_OPTION = 35,
};

// A message is sent up to 16 times, about 4.3 s apart, before the sender gives up.
enum { SENDINGS = 16, RESPONSE_TIMEOUT_CODE = 20, MAX_RETRIES = 7 };

static void enter(struct cm_id *id, enum cm_state state)
{
    id->state = state;
    id->deadline = 0;
    if (state == REQUEST_SENT || state == REPLY_SENT || state == DISCONNECT_SENT)
        id->deadline = now() + SENDINGS * time_of_code(RESPONSE_TIMEOUT_CODE);
    if (state == TIME_WAIT)
        id->deadline = now() + time_of_code(id->path.packet_life_time + 1);
}

// Ends the link between an id and its peer. Returns the peer, or NULL if it had none.
static struct cm_id *part_from_peer(struct cm_id *id)
{
    struct cm_id *peer = id->peer;
    if (peer)
        peer->peer = NULL;
    id->peer = NULL;
    return peer;
}

static void receive_reject(struct cm_id *id, enum reject_reason reason, const uint8_t *data, size_t length)
{
    struct rdma_ucm_event_resp event = {.event = CM_REJECTED, .status = reason};
    event.param.conn.private_data_len = REJECT_DATA;
    if (length)
        memcpy(event.param.conn.private_data, data, length);
    enter(id, CLOSED);
    report_in_full(id, &event);
}

static bool is_connecting(const struct cm_id *id)
{
    return id->state >= REQUEST_SENT && id->state < ESTABLISHED;
}

static void send_reject(struct cm_id *id, enum reject_reason reason, const uint8_t *data, size_t length)
{
    // Before the reply a client cannot name the server's id. Only a rejection for a timeout arrives without it.
    bool arrives = id->state != REQUEST_SENT || reason == REJECT_TIMEOUT;
    struct cm_id *peer = part_from_peer(id);
    enter(id, CLOSED);
    if (peer && arrives)
        receive_reject(peer, reason, data, length);
}

// Takes the terms of a request or a reply, and returns its event. One end's outgoing reads are the other's
// incoming ones, and each end sets how often the other tries again when no receive is posted.
static struct rdma_ucm_event_resp receive_offer(struct cm_id *id, const struct rdma_ucm_conn_param *offer,
                                                struct rdma_ucm_ece options, size_t data_size)
{
    id->terms.remote_qp_number = offer->qp_num;
    id->terms.send_psn = id->peer->terms.receive_psn;
    id->terms.incoming_reads = offer->initiator_depth;
    id->terms.outgoing_reads = offer->responder_resources;
    id->terms.rnr_retries = MIN(offer->rnr_retry_count, MAX_RETRIES);

    struct rdma_ucm_event_resp event = {.ece = options};
    event.param.conn = (struct rdma_ucm_conn_param){
        .qp_num = offer->qp_num,
        .private_data_len = data_size,
        .srq = offer->srq != 0,
        .responder_resources = id->terms.incoming_reads,
        .initiator_depth = id->terms.outgoing_reads,
        .flow_control = offer->flow_control & 1,
        .rnr_retry_count = id->terms.rnr_retries,
    };
    memcpy(event.param.conn.private_data, offer->private_data, offer->private_data_len);
    return event;
}

// Any 24 bits will do that differ from one connection to the next.
static uint32_t new_psn(void)
{
    return now() & 0xffffff;
}

static void receive_request(struct cm_id *listener, struct cm_id *server, struct cm_id *client)
{
    server->adapter = client->path.remote;
    server->local = client->remote;
    server->remote = client->local;
    if (kind_of(&server->local.ip) == LINK_LOCAL)
        server->local.scope = server->remote.scope = server->adapter->interface_index;
    server->path = client->path;
    server->path.remote = client->adapter;
    server->terms.receive_psn = new_psn();
    server->terms.retries = client->terms.retries;
    server->peer = client;
    client->peer = server;
    enter(server, REQUEST_RECEIVED);

    const struct rdma_ucm_connect *request = &client->request;
    struct rdma_ucm_event_resp event = receive_offer(server, &request->conn_param, request->ece, REQUEST_DATA);
    event.event = CM_CONNECT_REQUEST;
    event.param.conn.retry_count = server->terms.retries;
    event.id = server->handle;
    listener->backlog--;
    report_in_full(listener, &event);
}

static void send_request(struct cm_id *client)
{
    enter(client, REQUEST_SENT);
    client->requests_sent++;
    bool port_is_known;
    struct cm_id *listener = find_listener(client, &port_is_known);
    if (!listener) {
        receive_reject(client, port_is_known ? REJECT_CONSUMER_DEFINED : REJECT_INVALID_SERVICE_ID, NULL, 0);
        return;
    }
    // A listener whose backlog is full drops the request without a word, and the client sends it again.
    struct cm_id *server = listener->backlog ? create_cm_id(listener->channel) : NULL;
    if (server)
        receive_request(listener, server, client);
    else
        client->deadline = now() + time_of_code(RESPONSE_TIMEOUT_CODE);
}

int cm_connect(struct cm_id *id, const struct rdma_ucm_connect *in)
{
    const struct rdma_ucm_conn_param *offer = &in->conn_param;
    if (id->state != ROUTE_RESOLVED || !offer->valid || offer->private_data_len > REQUEST_DATA)
        return EINVAL;
    id->request = *in;
    id->terms = (struct cm_terms){
        .receive_psn = new_psn(),
        .incoming_reads = offer->responder_resources,
        .outgoing_reads = offer->initiator_depth,
        .retries = MIN(offer->retry_count, MAX_RETRIES),
    };
    send_request(id);
    return 0;
}

static int send_reply(struct cm_id *id, const struct rdma_ucm_accept *in)
{
    const struct rdma_ucm_conn_param *offer = &in->conn_param;
    if (id->state != REQUEST_RECEIVED || offer->private_data_len > REPLY_DATA)
        return EINVAL;
    id->user_handle = in->uid;
    id->terms.incoming_reads = offer->responder_resources;
    id->terms.outgoing_reads = offer->initiator_depth;
    enter(id, REPLY_SENT);

    struct cm_id *client = id->peer;
    if (!client) // it has stopped waiting, and ignores the reply
        return 0;
    struct rdma_ucm_event_resp event = receive_offer(client, offer, in->ece, REPLY_DATA);
    event.event = CM_CONNECT_RESPONSE;
    enter(client, REPLY_RECEIVED);
    report_in_full(client, &event);
    return 0;
}

static void receive_ready_to_use(struct cm_id *id)
{
    enter(id, ESTABLISHED);
    report(id, CM_ESTABLISHED, 0);
}

static int send_ready_to_use(struct cm_id *id)
{
    if (id->state != REPLY_RECEIVED)
        return EINVAL;
    enter(id, ESTABLISHED);
    if (id->peer && id->peer->state == REPLY_SENT)
        receive_ready_to_use(id->peer);
    return 0;
}

// The server's rdma_accept comes with parameters, and the client's rdma_establish without.
int cm_accept(struct cm_id *id, const struct rdma_ucm_accept *in)
{
    int error = in->conn_param.valid ? send_reply(id, in) : send_ready_to_use(id);
    if (error && is_connecting(id))
        send_reject(id, REJECT_CONSUMER_DEFINED, NULL, 0);
    return error;
}

int cm_reject(struct cm_id *id, const struct rdma_ucm_reject *in)
{
    enum reject_reason reason = in->reason ? in->reason : REJECT_CONSUMER_DEFINED;
    if (reason != REJECT_CONSUMER_DEFINED && reason != REJECT_VENDOR_OPTION)
        return EINVAL;
    if (!is_connecting(id) || in->private_data_len > REJECT_DATA)
        return EINVAL;
    send_reject(id, reason, in->private_data, in->private_data_len);
    return 0;
}

// The server has seen data arrive, which shows that the client is ready.
int cm_notify(struct cm_id *id, const struct rdma_ucm_notify *in)
{
    if (in->event != IBV_EVENT_COMM_EST)
        return EINVAL;
    if (id->state != REPLY_SENT)
        return id->state == ESTABLISHED ? EISCONN : EINVAL;
    receive_ready_to_use(id);
    return 0;
}

static void finish_disconnect(struct cm_id *id, int status)
{
    part_from_peer(id);
    enter(id, TIME_WAIT);
    report(id, CM_DISCONNECTED, status);
}

// The kernel does not answer a disconnect request by itself. The end that sent it hears nothing until the
// other program disconnects too, or destroys its id.
static void send_disconnect_request(struct cm_id *id)
{
    enter(id, DISCONNECT_SENT);
    if (!id->peer) {
        finish_disconnect(id, 0);
    } else if (id->peer->state == ESTABLISHED) {
        enter(id->peer, DISCONNECT_RECEIVED);
        report(id->peer, CM_DISCONNECTED, 0);
    }
}

static void send_disconnect_reply(struct cm_id *id)
{
    enter(id, TIME_WAIT);
    if (id->peer)
        finish_disconnect(id->peer, 0);
}

int cm_disconnect(struct cm_id *id)
{
    if (id->state < REQUEST_SENT)
        return EINVAL;
    if (id->state == ESTABLISHED)
        send_disconnect_request(id);
    else if (id->state == DISCONNECT_RECEIVED)
        send_disconnect_reply(id);
    return 0;
}

void abandon_connection(struct cm_id *id)
{
    if (is_connecting(id))
        send_reject(id, id->state == REQUEST_SENT ? REJECT_TIMEOUT : REJECT_CONSUMER_DEFINED, NULL, 0);
    else
        cm_disconnect(id);
    part_from_peer(id);
}

static void expire(struct cm_id *id)
{
    if (id->state == RESOLVING) {
        enter(id, BOUND);
        report(id, CM_ADDR_ERROR, -ETIMEDOUT);
    } else if (id->state == REQUEST_SENT && !id->peer && id->requests_sent < SENDINGS) {
        send_request(id);
    } else if (is_connecting(id)) {
        part_from_peer(id);
        enter(id, CLOSED);
        report(id, CM_UNREACHABLE, -ETIMEDOUT);
    } else if (id->state == DISCONNECT_SENT) {
        finish_disconnect(id, -ETIMEDOUT);
    } else {
        enter(id, CLOSED);
        report(id, CM_TIMEWAIT_EXIT, 0);
    }
}

void run_cm_timers(void)
{
    static uint64_t last_run;
    uint64_t time = now();
    if (time - last_run < MILLISECOND)
        return;
    last_run = time;
    struct cm_id *id;
    LIST_FOREACH(id, &cm_ids, link)
        if (id->deadline && id->deadline <= time)
            expire(id);
}
