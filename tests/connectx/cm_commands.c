// The commands that librdmacm writes to an rdma_cm node: finding the id, options, and the choice of a command.
#include <infiniband/ib.h>

#include "cm.h"

union command {
    struct rdma_ucm_create_id create_id;
    struct rdma_ucm_destroy_id destroy_id;
    struct rdma_ucm_migrate_id migrate_id;
    struct rdma_ucm_get_event get_event;
    struct rdma_ucm_set_option set_option;
    struct rdma_ucm_bind bind;
    struct rdma_ucm_bind_ip bind_ip;
    struct rdma_ucm_listen listen;
    struct rdma_ucm_resolve_addr resolve_addr;
    struct rdma_ucm_resolve_ip resolve_ip;
    struct rdma_ucm_resolve_route resolve_route;
    struct rdma_ucm_query query;
    struct rdma_ucm_init_qp_attr init_qp_attr;
    struct rdma_ucm_connect connect;
    struct rdma_ucm_accept accept;
    struct rdma_ucm_reject reject;
    struct rdma_ucm_notify notify;
    struct rdma_ucm_disconnect disconnect;
};

// For the responses that are one number.
static void respond(uint64_t response, uint32_t value)
{
    *(uint32_t *)(uintptr_t)response = value;
}

// librdmacm starts by binding an id of RDMA_PS_IB to an AF_IB wildcard. If that works, as it does on Linux, it
// uses the newer commands. The stand-in has no more of AF_IB than that takes.
static int create_id(struct cm_channel *channel, const struct rdma_ucm_create_id *in)
{
    if (in->ps != RDMA_PS_TCP && in->ps != RDMA_PS_IB)
        return EOPNOTSUPP;
    struct cm_id *id = create_cm_id(channel);
    if (!id)
        return ENOMEM;
    id->user_handle = in->uid;
    respond(in->response, id->handle);
    return 0;
}

static int bind_id(struct cm_id *id, const struct rdma_ucm_bind *in)
{
    struct ip_port address;
    if (from_socket_address(&in->addr, &address))
        return cm_bind(id, address);
    const struct sockaddr_ib *native = (const void *)&in->addr;
    bool is_wildcard = !memcmp(&native->sib_addr, &in6addr_any, sizeof in6addr_any);
    return native->sib_family == AF_IB && is_wildcard ? 0 : EAFNOSUPPORT;
}

static int resolve_address(struct cm_id *id, const struct rdma_ucm_resolve_addr *in)
{
    struct ip_port source, destination;
    if (!from_socket_address(&in->dst_addr, &destination))
        return EAFNOSUPPORT;
    if (in->src_size && !from_socket_address(&in->src_addr, &source))
        return EAFNOSUPPORT;
    return cm_resolve_address(id, in->src_size ? &source : NULL, destination, in->timeout_ms);
}

// While one thread makes that first bind, librdmacm lets the others go on with the older commands: these two,
// and QUERY_ROUTE.
static int bind_ip(struct cm_id *id, const struct rdma_ucm_bind_ip *in)
{
    struct ip_port address;
    return from_socket_address(&in->addr, &address) ? cm_bind(id, address) : EINVAL;
}

static int resolve_ip(struct cm_id *id, const struct rdma_ucm_resolve_ip *in)
{
    struct ip_port source, destination;
    bool has_source = in->src_addr.sin6_family != AF_UNSPEC;
    if (!from_socket_address(&in->dst_addr, &destination))
        return EINVAL;
    if (has_source && !from_socket_address(&in->src_addr, &source))
        return EINVAL;
    return cm_resolve_address(id, has_source ? &source : NULL, destination, in->timeout_ms);
}

static int destroy_id(struct cm_id *id, const struct rdma_ucm_destroy_id *in)
{
    respond(in->response, id->events_reported);
    destroy_cm_id(id);
    return 0;
}

// This command is written to the new channel, and names the old one.
static int migrate_id(struct cm_channel *channel, const struct rdma_ucm_migrate_id *in)
{
    struct cm_channel *old = descriptor_owner(in->fd, CM_NODE);
    struct cm_id *id = find_cm_id(in->id);
    if (!id)
        return ENOENT;
    if (!old || id->channel != old)
        return EINVAL;
    migrate_cm_id(id, channel);
    respond(in->response, id->events_reported);
    return 0;
}

static int set_option(struct cm_id *id, const struct rdma_ucm_set_option *in)
{
    const uint8_t *byte = (const void *)(uintptr_t)in->optval;
    const int *flag = (const void *)(uintptr_t)in->optval;
    if (in->level != RDMA_OPTION_ID)
        return ENOSYS;
    switch (in->optname) {
    case RDMA_OPTION_ID_TOS:
        if (in->optlen != sizeof *byte)
            return EINVAL;
        id->type_of_service = *byte;
        return 0;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
        if (in->optlen != sizeof *byte)
            return EINVAL;
        id->ack_timeout = *byte & 31;
        id->ack_timeout_is_set = true;
        return 0;
    case RDMA_OPTION_ID_REUSEADDR:
        if (in->optlen != sizeof *flag || id->state == LISTENING || (!*flag && id->state != IDLE))
            return EINVAL;
        id->reuses_address = *flag;
        return 0;
    case RDMA_OPTION_ID_AFONLY:
        if (in->optlen != sizeof *flag || id->state > BOUND)
            return EINVAL;
        id->one_family = *flag;
        id->one_family_is_set = true;
        return 0;
    default:
        return ENOSYS;
    }
}

// Where a command names its id, or NULL if it is not one of the commands on an id.
static const uint32_t *handle_in(uint32_t number, const union command *in)
{
    switch (number) {
    case RDMA_USER_CM_CMD_DESTROY_ID: return &in->destroy_id.id;
    case RDMA_USER_CM_CMD_SET_OPTION: return &in->set_option.id;
    case RDMA_USER_CM_CMD_BIND: return &in->bind.id;
    case RDMA_USER_CM_CMD_BIND_IP: return &in->bind_ip.id;
    case RDMA_USER_CM_CMD_LISTEN: return &in->listen.id;
    case RDMA_USER_CM_CMD_RESOLVE_ADDR: return &in->resolve_addr.id;
    case RDMA_USER_CM_CMD_RESOLVE_IP: return &in->resolve_ip.id;
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE: return &in->resolve_route.id;
    case RDMA_USER_CM_CMD_QUERY: return &in->query.id;
    case RDMA_USER_CM_CMD_QUERY_ROUTE: return &in->query.id;
    case RDMA_USER_CM_CMD_INIT_QP_ATTR: return &in->init_qp_attr.id;
    case RDMA_USER_CM_CMD_CONNECT: return &in->connect.id;
    case RDMA_USER_CM_CMD_ACCEPT: return &in->accept.id;
    case RDMA_USER_CM_CMD_REJECT: return &in->reject.id;
    case RDMA_USER_CM_CMD_NOTIFY: return &in->notify.id;
    case RDMA_USER_CM_CMD_DISCONNECT: return &in->disconnect.id;
    default: return NULL;
    }
}

static int command_on_id(struct cm_id *id, const struct rdma_ucm_cmd_hdr *header, const union command *in)
{
    switch (header->cmd) {
    case RDMA_USER_CM_CMD_DESTROY_ID: return destroy_id(id, &in->destroy_id);
    case RDMA_USER_CM_CMD_SET_OPTION: return set_option(id, &in->set_option);
    case RDMA_USER_CM_CMD_BIND: return bind_id(id, &in->bind);
    case RDMA_USER_CM_CMD_BIND_IP: return bind_ip(id, &in->bind_ip);
    case RDMA_USER_CM_CMD_LISTEN: return cm_listen(id, in->listen.backlog);
    case RDMA_USER_CM_CMD_RESOLVE_ADDR: return resolve_address(id, &in->resolve_addr);
    case RDMA_USER_CM_CMD_RESOLVE_IP: return resolve_ip(id, &in->resolve_ip);
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE: return cm_resolve_route(id);
    case RDMA_USER_CM_CMD_QUERY: return cm_query(id, &in->query, header->out);
    case RDMA_USER_CM_CMD_QUERY_ROUTE: return cm_query_route(id, &in->query, header->out);
    case RDMA_USER_CM_CMD_INIT_QP_ATTR: return cm_init_qp_attr(id, &in->init_qp_attr);
    case RDMA_USER_CM_CMD_CONNECT: return cm_connect(id, &in->connect);
    case RDMA_USER_CM_CMD_ACCEPT: return cm_accept(id, &in->accept);
    case RDMA_USER_CM_CMD_REJECT: return cm_reject(id, &in->reject);
    case RDMA_USER_CM_CMD_NOTIFY: return cm_notify(id, &in->notify);
    case RDMA_USER_CM_CMD_DISCONNECT: return cm_disconnect(id);
    default: return ENOSYS;
    }
}

int cm_command(struct cm_channel *channel, const void *bytes)
{
    // The copy is aligned, and has zeros for the fields that an older librdmacm does not send.
    const struct rdma_ucm_cmd_hdr *header = bytes;
    union command in;
    memset(&in, 0, sizeof in);
    memcpy(&in, header + 1, MIN(header->in, sizeof in));

    switch (header->cmd) {
    case RDMA_USER_CM_CMD_CREATE_ID: return create_id(channel, &in.create_id);
    case RDMA_USER_CM_CMD_MIGRATE_ID: return migrate_id(channel, &in.migrate_id);
    case RDMA_USER_CM_CMD_GET_EVENT:
        return take_cm_event(channel, (void *)(uintptr_t)in.get_event.response, header->out);
    }
    const uint32_t *handle = handle_in(header->cmd, &in);
    if (!handle)
        return ENOSYS;
    struct cm_id *id = find_cm_id(*handle);
    if (!id)
        return ENOENT;
    return id->channel == channel ? command_on_id(id, header, &in) : EINVAL;
}
