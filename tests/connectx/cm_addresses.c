// The connection manager's addresses: binding, ports, listening, and resolving addresses and routes.
#include <unistd.h>

#include "cm.h"

// Linux's defaults.
enum { FIRST_UNPRIVILEGED_PORT = 1024, FIRST_FREE_PORT = 32768, LAST_FREE_PORT = 60999, MAX_BACKLOG = 1024 };
// The kernel sets the first, and OpenSM the second.
enum { ROCE_PACKET_LIFE_TIME = 16, INFINIBAND_PACKET_LIFE_TIME = 18 };

// To the connection manager a loopback address is a wildcard too.
static bool is_wildcard(const struct in6_addr *ip)
{
    return is_unspecified(ip) || is_loopback(ip);
}

static bool same_family(const struct in6_addr *a, const struct in6_addr *b)
{
    return is_ipv4(a) == is_ipv4(b);
}

static bool holds(const struct cm_id *id, uint16_t port)
{
    return id->holds_port && id->local.port == port;
}

// Whether `id` can have its port beside the other ids that do.
static int check_port(const struct cm_id *id, bool may_share)
{
    const struct cm_id *other;
    LIST_FOREACH(other, &cm_ids, link) {
        if (other == id || !holds(other, id->local.port))
            continue;
        if (may_share && other->reuses_address)
            continue;
        if (id->one_family && other->one_family && !same_family(&id->local.ip, &other->local.ip))
            continue;
        if (is_wildcard(&id->local.ip) || is_wildcard(&other->local.ip))
            return EADDRNOTAVAIL;
        if (same_ip(&id->local.ip, &other->local.ip))
            return EADDRINUSE;
    }
    return 0;
}

static bool is_held(uint16_t port)
{
    const struct cm_id *id;
    LIST_FOREACH(id, &cm_ids, link)
        if (holds(id, port))
            return true;
    return false;
}

// Ports go round, so that one that has just been given up stays free for a while.
static int pick_port(struct cm_id *id)
{
    enum { COUNT = LAST_FREE_PORT - FIRST_FREE_PORT + 1 };
    static unsigned picked;
    for (int tries = 0; tries < COUNT; tries++) {
        id->local.port = FIRST_FREE_PORT + picked++ % COUNT;
        if (!is_held(id->local.port))
            return 0;
    }
    return EADDRNOTAVAIL;
}

static int take_port(struct cm_id *id)
{
    if (!id->local.port)
        return pick_port(id);
    if (id->local.port < FIRST_UNPRIVILEGED_PORT && geteuid() != 0)
        return EACCES;
    return check_port(id, id->reuses_address);
}

int cm_bind(struct cm_id *id, struct ip_port address)
{
    if (id->state != IDLE || (kind_of(&address.ip) == LINK_LOCAL && !address.scope))
        return EINVAL;
    const struct adapter *adapter = adapter_with_ip(&address.ip);
    if (!adapter && !is_wildcard(&address.ip))
        return EADDRNOTAVAIL;

    id->local = address;
    if (!id->one_family_is_set)
        id->one_family = is_ipv4(&address.ip);
    int error = take_port(id);
    if (error)
        return error;
    id->holds_port = true;
    id->adapter = adapter;
    id->remote = (struct ip_port){.ip = unspecified_like(&address.ip)};
    id->state = BOUND;
    return 0;
}

int cm_listen(struct cm_id *id, uint32_t backlog)
{
    if (id->state == IDLE) {
        struct ip_port any_ipv4 = {.ip = unspecified_like(&adapters[0].addresses[IPV4])};
        int error = cm_bind(id, any_ipv4);
        if (error)
            return error;
    }
    if (id->state != BOUND)
        return EINVAL;
    // A listener shares its port with nobody.
    int error = id->reuses_address ? check_port(id, false) : 0;
    if (error)
        return error;
    id->reuses_address = false;
    id->backlog = backlog > 0 && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
    id->state = LISTENING;
    return 0;
}

static bool listens_for(const struct cm_id *listener, const struct in6_addr *ip)
{
    const struct in6_addr *own = &listener->local.ip;
    if (is_wildcard(own))
        return !listener->one_family || same_family(own, ip);
    return same_ip(own, ip);
}

struct cm_id *find_listener(const struct cm_id *client, bool *port_is_known)
{
    // The kernel checks that a request's addresses belong on the interface that it came in by.
    bool plausible = !is_wildcard(&client->remote.ip);
    *port_is_known = false;
    struct cm_id *id;
    LIST_FOREACH(id, &cm_ids, link) {
        if (id->state != LISTENING || id->local.port != client->remote.port)
            continue;
        if (id->adapter && id->adapter != client->path.remote)
            continue;
        *port_is_known = true;
        if (plausible && listens_for(id, &client->remote.ip))
            return id;
    }
    return NULL;
}

static void address_is_resolved(struct cm_id *id, const struct adapter *remote)
{
    id->path.remote = remote;
    id->state = ADDRESS_RESOLVED;
    report(id, CM_ADDR_RESOLVED, 0);
}

// A wildcard as the destination means the id's own adapter, or else the first.
static void resolve_loopback(struct cm_id *id)
{
    if (!id->adapter) {
        id->adapter = &adapters[0];
        id->local.ip = loopback_like(&id->local.ip);
    }
    address_is_resolved(id, id->adapter);
}

static int resolve_by_routing(struct cm_id *id, uint32_t timeout_ms)
{
    enum address_kind kind = kind_of(&id->remote.ip);
    const struct adapter *scope = kind == LINK_LOCAL ? adapter_with_interface(id->remote.scope) : NULL;
    if (!scope && !is_in_subnet(&id->remote.ip))
        return ENETUNREACH;

    const struct adapter *remote = adapter_with_ip(&id->remote.ip);
    if (!remote) {
        id->state = RESOLVING;
        id->deadline = now() + timeout_ms * MILLISECOND;
        return 0;
    }
    // The route to one of a host's own addresses starts from that address.
    if (!id->adapter) {
        id->adapter = scope ? scope : remote;
        id->local.ip = id->adapter->addresses[kind];
    }
    address_is_resolved(id, remote);
    return 0;
}

int cm_resolve_address(struct cm_id *id, const struct ip_port *source, struct ip_port destination,
                       uint32_t timeout_ms)
{
    if (id->state == IDLE) {
        struct ip_port any = {.ip = unspecified_like(&destination.ip), .scope = destination.scope};
        int error = cm_bind(id, source ? *source : any);
        if (error)
            return error;
    }
    if (id->state != BOUND || !same_family(&id->local.ip, &destination.ip))
        return EINVAL;
    id->remote = destination;
    if (!is_wildcard(&destination.ip))
        return resolve_by_routing(id, timeout_ms);
    resolve_loopback(id);
    return 0;
}

int cm_resolve_route(struct cm_id *id)
{
    if (id->state != ADDRESS_RESOLVED)
        return EINVAL;
    if (is_roce()) {
        // A RoCE path needs an interface, and a loopback address has brought none.
        if (is_wildcard(&id->local.ip))
            return ENODEV;
        id->path.traffic_class = id->type_of_service;
        bool follows_option = id->ack_timeout_is_set && id->ack_timeout;
        id->path.packet_life_time = follows_option ? id->ack_timeout - 1 : ROCE_PACKET_LIFE_TIME;
    } else {
        // The subnet manager gets the type of service as a QoS class, and by default ignores it.
        id->path.packet_life_time = INFINIBAND_PACKET_LIFE_TIME;
    }
    id->state = ROUTE_RESOLVED;
    report(id, CM_ROUTE_RESOLVED, 0);
    return 0;
}
