// Prints what librdmacm answers in many situations, so that the stand-in can be compared with Linux.
// docs/stand-in.md has the commands. What depends on the run or on the device is left out: ports, queue pair
// numbers, the MTU, the default timeout, and the right to flush.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SERVER "192.0.2.2"
// Prints a call and its outcome.
#define SHOW(call) show(#call, call)

enum { QUIET_MS = 200, PATIENCE_MS = 10000 };

static void show(const char *call, int result)
{
    printf("  %s: %s\n", call, result ? strerror(errno) : "ok");
}

// The result is good until the next call.
static struct sockaddr *address(const char *ip, in_port_t network_port)
{
    static struct addrinfo *found;
    if (found)
        freeaddrinfo(found);
    if (getaddrinfo(ip, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found))
        abort();
    ((struct sockaddr_in *)found->ai_addr)->sin_port = network_port; // in the same place for IPv6
    return found->ai_addr;
}

// Each id has a channel of its own.
static struct rdma_event_channel *new_channel(void)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    if (!channel || fcntl(channel->fd, F_SETFL, O_NONBLOCK))
        abort();
    return channel;
}

static struct rdma_cm_id *new_id(void)
{
    struct rdma_cm_id *id;
    if (rdma_create_id(new_channel(), &id, NULL, RDMA_PS_TCP))
        abort();
    return id;
}

// Prints the next event on an id's channel, if one comes. Returns the id that it is about.
static struct rdma_cm_id *next_event(const char *who, struct rdma_cm_id *id, int timeout_ms)
{
    struct rdma_cm_event *event;
    if (poll(&(struct pollfd){.fd = id->channel->fd, .events = POLLIN}, 1, timeout_ms) < 1) {
        printf("  %s: no event\n", who);
        return NULL;
    }
    if (rdma_get_cm_event(id->channel, &event))
        abort();
    const struct rdma_conn_param *terms = &event->param.conn;
    printf("  %s: %s, status %d, %d bytes \"%s\", reads %d in %d out, retries %d and %d\n", who,
           rdma_event_str(event->event), event->status, terms->private_data_len,
           terms->private_data ? (const char *)terms->private_data : "", terms->responder_resources,
           terms->initiator_depth, terms->retry_count, terms->rnr_retry_count);
    id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

static void show_attributes(const char *who, struct rdma_cm_id *id)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr attr = {.qp_state = state};
        int mask;
        if (rdma_init_qp_attr(id, &attr, &mask))
            printf("  %s, state %d: %s\n", who, state, strerror(errno));
        else
            printf("  %s, state %d: mask %#x, access %d, reads %d in %d out, retries %d and %d, RNR timer %d, "
                   "class %d, hops %d\n",
                   who, state, mask, attr.qp_access_flags & 0xff, attr.max_dest_rd_atomic, attr.max_rd_atomic,
                   attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer, attr.ah_attr.grh.traffic_class,
                   attr.ah_attr.grh.hop_limit);
    }
}

// Linux refuses a queue pair number that a recent connection has used.
static struct rdma_conn_param *offer(const char *text, int reads, int retries)
{
    static struct rdma_conn_param terms = {.qp_num = 100};
    terms = (struct rdma_conn_param){
        .qp_num = terms.qp_num + 1,
        .private_data = text,
        .private_data_len = strlen(text),
        .responder_resources = reads,
        .initiator_depth = reads + 1,
        .retry_count = retries,
        .rnr_retry_count = retries + 1,
    };
    return &terms;
}

static struct rdma_cm_id *listening(const char *ip, int backlog)
{
    struct rdma_cm_id *id = new_id();
    if (rdma_bind_addr(id, address(ip, 0)) || rdma_listen(id, backlog))
        abort();
    return id;
}

static struct rdma_cm_id *resolved(const char *ip, in_port_t port)
{
    struct rdma_cm_id *id = new_id();
    uint8_t type_of_service = 0x68;
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &type_of_service, 1);
    if (rdma_resolve_addr(id, NULL, address(ip, port), 1000) || !next_event("client", id, PATIENCE_MS) ||
        !id->verbs || rdma_resolve_route(id, 1000))
        printf("  resolving %s fails%s%s\n", ip, errno ? ": " : "", errno ? strerror(errno) : "");
    else
        next_event("client", id, PATIENCE_MS);
    errno = 0;
    return id;
}

static struct rdma_cm_id *asking(const char *ip, struct rdma_cm_id *listener)
{
    struct rdma_cm_id *client = resolved(ip, rdma_get_src_port(listener));
    SHOW(rdma_connect(client, offer("request", 1, 2)));
    return client;
}

static void binding(void)
{
    const char *ips[] = {"0.0.0.0", "::", "127.0.0.1", "192.0.2.1", SERVER, "2001:db8::2"};
    enum { COUNT = sizeof ips / sizeof *ips };
    for (int first = 0; first < COUNT; first++) {
        struct rdma_cm_id *listener = listening(ips[first], 1);
        printf("the port of a listener on %s, which has %s device\n", ips[first], listener->verbs ? "a" : "no");
        for (int second = 0; second < COUNT; second++) {
            struct rdma_cm_id *id = new_id();
            show(ips[second], rdma_bind_addr(id, address(ips[second], rdma_get_src_port(listener))));
            rdma_destroy_id(id);
        }
        rdma_destroy_id(listener);
    }
    puts("foreign addresses");
    SHOW(rdma_bind_addr(new_id(), address("192.0.2.77", 0)));
    SHOW(rdma_bind_addr(new_id(), address("2001:db8::77", 0)));
    const char *unreachable[] = {"127.0.0.1", "0.0.0.0", "::1", "192.0.2.77", "198.51.100.77"};
    errno = 0;
    for (size_t i = 0; i < sizeof unreachable / sizeof *unreachable; i++)
        resolved(unreachable[i], htons(7471));
}

static void finding_the_listener(void)
{
    const char *listeners[] = {"0.0.0.0", "::", "127.0.0.1", "192.0.2.1", "2001:db8::2"};
    const char *targets[] = {SERVER, "2001:db8::2"};
    for (size_t i = 0; i < sizeof listeners / sizeof *listeners; i++) {
        for (size_t j = 0; j < sizeof targets / sizeof *targets; j++) {
            printf("connecting to %s with a listener on %s\n", targets[j], listeners[i]);
            struct rdma_cm_id *listener = listening(listeners[i], 1);
            struct rdma_cm_id *client = asking(targets[j], listener);
            next_event("listener", listener, QUIET_MS);
            next_event("client", client, QUIET_MS);
        }
    }
}

enum stage { REQUESTED, ACCEPTED, ESTABLISHED, DISCONNECTING, STAGES };
enum action { DESTROY, CLOSE_CHANNEL, REJECT, DISCONNECT, ACCEPT, ESTABLISH, ACTIONS };

// Brings a connection to a stage, lets one end act, and shows what both see.
static void interrupt(enum stage stage, bool by_server, enum action action)
{
    const char *stages[] = {"requested", "accepted", "established", "disconnecting"};
    const char *actions[] = {"destroy", "close the channel", "reject", "disconnect", "accept", "establish"};
    const char *names[] = {"client", "server"};
    printf("%s, %s: %s\n", stages[stage], names[by_server], actions[action]);
    struct rdma_cm_id *listener = listening(SERVER, 1);
    struct rdma_cm_id *client = asking(SERVER, listener);
    struct rdma_cm_id *server = next_event("listener", listener, PATIENCE_MS);
    if (!server || rdma_migrate_id(server, new_channel()))
        abort();
    if (stage >= ACCEPTED) {
        SHOW(rdma_accept(server, offer("reply", 3, 4)));
        next_event("client", client, PATIENCE_MS);
    }
    if (stage >= ESTABLISHED) {
        SHOW(rdma_establish(client));
        next_event("server", server, PATIENCE_MS);
    }
    if (stage >= DISCONNECTING) {
        SHOW(rdma_disconnect(client));
        next_event("server", server, PATIENCE_MS);
    }

    struct rdma_cm_id *actor = by_server ? server : client, *other = by_server ? client : server;
    switch (action) {
    case DESTROY: SHOW(rdma_destroy_id(actor)); break;
    case CLOSE_CHANNEL: SHOW(close(actor->channel->fd)); break;
    case REJECT: SHOW(rdma_reject(actor, "no", 2)); break;
    case DISCONNECT: SHOW(rdma_disconnect(actor)); break;
    case ACCEPT: SHOW(rdma_accept(actor, offer("reply", 3, 4))); break;
    default: SHOW(rdma_establish(actor));
    }
    next_event(names[!by_server], other, QUIET_MS);
    show_attributes(names[!by_server], other);
    if (action > CLOSE_CHANNEL) {
        next_event(names[by_server], actor, 0);
        show_attributes(names[by_server], actor);
    }
    if (stage == DISCONNECTING && by_server && action == DISCONNECT)
        next_event("server", server, PATIENCE_MS);
}

static void waiting_requests(void)
{
    puts("a full backlog");
    struct rdma_cm_id *listener = listening(SERVER, 1);
    struct rdma_cm_id *first = asking(SERVER, listener);
    struct rdma_cm_id *second = asking(SERVER, listener);
    next_event("second", second, QUIET_MS);
    struct rdma_cm_id *server = next_event("listener", listener, PATIENCE_MS);
    next_event("listener", listener, QUIET_MS);
    next_event("listener", listener, PATIENCE_MS);

    puts("a client that has given up");
    rdma_destroy_id(first);
    next_event("server", server, QUIET_MS);
    SHOW(rdma_accept(server, offer("reply", 3, 4)));

    puts("a listener that goes with a request unread");
    struct rdma_cm_id *third = asking(SERVER, listener);
    next_event("third", third, QUIET_MS);
    SHOW(rdma_destroy_id(listener));
    next_event("third", third, QUIET_MS);

    puts("a listener that moves with a request unread");
    listener = listening(SERVER, 1);
    struct rdma_event_channel *old = listener->channel;
    struct rdma_cm_id *fourth = asking(SERVER, listener);
    next_event("fourth", fourth, QUIET_MS);
    SHOW(rdma_migrate_id(listener, new_channel()));
    struct rdma_cm_event *event;
    SHOW(rdma_get_cm_event(listener->channel, &event));
    next_event("fourth", fourth, QUIET_MS);
    rdma_destroy_event_channel(old);
    next_event("fourth", fourth, QUIET_MS);
}

static void *greet(void *server)
{
    struct rdma_cm_id *id;
    struct ibv_qp_init_attr shape = {.cap = {1, 1, 1, 1, 16}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    struct ibv_wc done;
    if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
        rdma_resolve_addr(id, address("192.0.2.1", 0), server, 1000) || rdma_resolve_route(id, 1000) ||
        rdma_create_qp(id, NULL, &shape) || rdma_connect(id, NULL) ||
        rdma_post_send(id, NULL, "hello", 6, NULL, IBV_SEND_INLINE) || rdma_get_send_comp(id, &done) != 1)
        abort();
    rdma_destroy_ep(id);
    return NULL;
}

static void blocking_with_queue_pairs(void)
{
    puts("ids that block, with queue pairs of librdmacm's");
    struct rdma_cm_id *listener, *server;
    if (rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP) || rdma_bind_addr(listener, address(SERVER, 0)) ||
        rdma_listen(listener, 1))
        abort();
    pthread_t client;
    if (pthread_create(&client, NULL, greet, rdma_get_local_addr(listener)) ||
        rdma_get_request(listener, &server))
        abort();

    static char text[16];
    struct ibv_qp_init_attr shape = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_wc done;
    SHOW(rdma_create_qp(server, NULL, &shape));
    SHOW(rdma_post_recv(server, NULL, text, sizeof text, rdma_reg_msgs(server, text, sizeof text)));
    SHOW(rdma_accept(server, NULL));
    if (rdma_get_recv_comp(server, &done) == 1)
        printf("  received \"%s\": %s\n", text, ibv_wc_status_str(done.status));
    pthread_join(client, NULL);
    next_event("server", server, PATIENCE_MS);
}

int main(void)
{
    blocking_with_queue_pairs();
    binding();
    finding_the_listener();
    for (enum stage stage = 0; stage < STAGES; stage++)
        for (int by_server = 0; by_server < 2; by_server++)
            for (enum action action = 0; action < ACTIONS; action++)
                interrupt(stage, by_server, action);
    waiting_requests();
    return 0;
}
