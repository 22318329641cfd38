// What librdmacm asks about an id: its addresses, its path, and the attributes for its queue pair.
#include <infiniband/ib.h>
#include <infiniband/sa.h>

#include "adapter.h"
#include "cm.h"

// The GID by which an adapter goes in a connection from or to `ip`.
static struct in6_addr gid_of(const struct adapter *adapter, const struct in6_addr *ip)
{
    if (is_roce())
        return *ip;
    return adapter ? adapter->port_gid : in6addr_any;
}

static uint16_t lid_of(const struct adapter *adapter)
{
    return is_roce() ? 0 : adapter->lid;
}

static void describe_device(const struct cm_id *id, struct rdma_ucm_query_addr_resp *out)
{
    if (!id->adapter)
        return;
    out->node_guid = htobe64(id->adapter->guid);
    out->ibdev_index = id->adapter - adapters;
    out->port_num = PORT_NUMBER;
    out->pkey = DEFAULT_PKEY;
}

static void describe_addresses(const struct cm_id *id, struct rdma_ucm_query_addr_resp *out)
{
    if (id->state == IDLE)
        return;
    out->src_size = to_socket_address(id->local, (union socket_address *)&out->src_addr);
    out->dst_size = to_socket_address(id->remote, (union socket_address *)&out->dst_addr);
}

static __be64 service_id(uint16_t port)
{
    return htobe64((uint64_t)RDMA_PS_TCP << 16 | port);
}

static uint16_t write_gid_address(void *out, struct in6_addr gid, uint16_t port)
{
    struct sockaddr_ib address = {.sib_family = AF_IB, .sib_pkey = DEFAULT_PKEY, .sib_sid = service_id(port)};
    memcpy(&address.sib_addr, &gid, sizeof gid);
    memcpy(out, &address, sizeof address);
    return sizeof address;
}

static void describe_gids(const struct cm_id *id, struct rdma_ucm_query_addr_resp *out)
{
    struct in6_addr local = id->adapter ? gid_of(id->adapter, &id->local.ip) : in6addr_any;
    struct in6_addr remote = id->adapter ? gid_of(id->path.remote, &id->remote.ip) : in6addr_any;
    out->src_size = write_gid_address(&out->src_addr, local, id->local.port);
    out->dst_size = write_gid_address(&out->dst_addr, remote, id->remote.port);
}

static int describe_path(const struct cm_id *id, struct rdma_ucm_query_path_resp *out, size_t size)
{
    enum { EXACTLY = 2 << 6, REVERSIBLE = 1 << 7 };
    if (size < sizeof *out + sizeof out->path_data[0])
        return ENOSPC;
    memset(out, 0, size);
    if (id->state < ROUTE_RESOLVED)
        return 0;

    struct ibv_path_record path = {
        .service_id = service_id(id->remote.port),
        .dlid = htobe16(lid_of(id->path.remote)),
        .slid = htobe16(lid_of(id->adapter)),
        .flowlabel_hoplimit = htobe32(is_roce() ? HOP_LIMIT : 0),
        .tclass = id->path.traffic_class,
        .reversible_numpath = REVERSIBLE | 1,
        .pkey = DEFAULT_PKEY,
        .mtu = EXACTLY | IBV_MTU_4096,
        .rate = EXACTLY | IBV_RATE_100_GBPS,
        .packetlifetime = EXACTLY | id->path.packet_life_time,
    };
    struct in6_addr local = gid_of(id->adapter, &id->local.ip);
    struct in6_addr remote = gid_of(id->path.remote, &id->remote.ip);
    memcpy(&path.sgid, &local, sizeof local);
    memcpy(&path.dgid, &remote, sizeof remote);
    out->num_paths = 1;
    out->path_data[0].flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
    memcpy(out->path_data[0].path_rec, &path, sizeof path);
    return 0;
}

int cm_query(const struct cm_id *id, const struct rdma_ucm_query *in, size_t response_size)
{
    void *response = (void *)(uintptr_t)in->response;
    struct rdma_ucm_query_addr_resp out = {0};
    switch (in->option) {
    case RDMA_USER_CM_QUERY_PATH:
        return describe_path(id, response, response_size);
    case RDMA_USER_CM_QUERY_ADDR:
        describe_addresses(id, &out);
        break;
    case RDMA_USER_CM_QUERY_GID:
        describe_gids(id, &out);
        break;
    default:
        return ENOSYS;
    }
    describe_device(id, &out);
    memcpy(response, &out, MIN(response_size, sizeof out));
    return 0;
}

// The older command, which tells the device, the addresses and the path at once.
int cm_query_route(const struct cm_id *id, const struct rdma_ucm_query *in, size_t response_size)
{
    struct rdma_ucm_query_addr_resp addresses = {0};
    describe_device(id, &addresses);
    describe_addresses(id, &addresses);
    struct rdma_ucm_query_route_resp out = {
        .node_guid = addresses.node_guid,
        .ibdev_index = addresses.ibdev_index,
        .port_num = addresses.port_num,
        .num_paths = id->state >= ROUTE_RESOLVED,
    };
    memcpy(&out.src_addr, &addresses.src_addr, sizeof out.src_addr);
    memcpy(&out.dst_addr, &addresses.dst_addr, sizeof out.dst_addr);

    struct ib_user_path_rec *path = out.ib_route;
    if (id->adapter) {
        struct in6_addr local = gid_of(id->adapter, &id->local.ip);
        struct in6_addr remote = gid_of(id->path.remote, &id->remote.ip);
        memcpy(path->sgid, &local, sizeof local);
        memcpy(path->dgid, &remote, sizeof remote);
        path->pkey = DEFAULT_PKEY;
    }
    if (out.num_paths) {
        path->dlid = htobe16(lid_of(id->path.remote));
        path->slid = htobe16(lid_of(id->adapter));
        path->hop_limit = is_roce() ? HOP_LIMIT : 0;
        path->traffic_class = id->path.traffic_class;
        path->reversible = path->numb_path = 1;
        path->mtu = IBV_MTU_4096;
        path->rate = IBV_RATE_100_GBPS;
        path->packet_life_time = id->path.packet_life_time;
    }
    memcpy((void *)(uintptr_t)in->response, &out, MIN(response_size, sizeof out));
    return 0;
}

// Before there is a connection, the peer gets no access.
static void attributes_for_init(const struct cm_id *id, struct ib_uverbs_qp_attr *out)
{
    out->qp_attr_mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    out->port_num = PORT_NUMBER;
    if (id->state < REQUEST_SENT)
        return;
    out->qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (id->terms.incoming_reads)
        out->qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
}

// The minimum RNR timer stays 0, which means 655 ms.
static void attributes_for_rtr(const struct cm_id *id, struct ib_uverbs_qp_attr *out)
{
    out->qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    out->path_mtu = IBV_MTU_4096;
    out->dest_qp_num = id->terms.remote_qp_number;
    out->rq_psn = id->terms.receive_psn;
    out->max_dest_rd_atomic = id->terms.incoming_reads;

    struct ib_uverbs_ah_attr *address = &out->ah_attr;
    address->port_num = PORT_NUMBER;
    address->static_rate = IBV_RATE_100_GBPS;
    address->dlid = lid_of(id->path.remote);
    if (is_roce()) {
        address->is_global = true;
        memcpy(address->grh.dgid, &id->remote.ip, sizeof address->grh.dgid);
        address->grh.sgid_index = roce_v2_entry(kind_of(&id->local.ip));
        address->grh.hop_limit = HOP_LIMIT;
        address->grh.traffic_class = id->path.traffic_class;
    }
}

// The code for a round trip and the peer's delay together: the larger of the two, doubled if they are close.
static uint8_t ack_timeout_of(const struct cm_path *path)
{
    int round_trip = path->packet_life_time + 1;
    bool close = abs(round_trip - ACK_DELAY_CODE) <= 1;
    return MIN(MAX(round_trip, ACK_DELAY_CODE) + close, 31);
}

static void attributes_for_rts(const struct cm_id *id, struct ib_uverbs_qp_attr *out)
{
    out->qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC;
    out->sq_psn = id->terms.send_psn;
    out->timeout = id->ack_timeout_is_set ? id->ack_timeout : ack_timeout_of(&id->path);
    out->retry_cnt = id->terms.retries;
    out->rnr_retry = id->terms.rnr_retries;
    out->max_rd_atomic = id->terms.outgoing_reads;
}

int cm_init_qp_attr(const struct cm_id *id, const struct rdma_ucm_init_qp_attr *in)
{
    if (!id->adapter || id->state > ESTABLISHED || in->qp_state > IBV_QPS_ERR)
        return EINVAL;
    struct ib_uverbs_qp_attr out = {.qp_state = in->qp_state};
    bool knows_peer = id->state > REQUEST_SENT;
    if (in->qp_state == IBV_QPS_INIT || id->state < REQUEST_SENT) // before connecting, whatever was asked
        attributes_for_init(id, &out);
    else if (in->qp_state == IBV_QPS_RTR && knows_peer)
        attributes_for_rtr(id, &out);
    else if (in->qp_state == IBV_QPS_RTS && knows_peer)
        attributes_for_rts(id, &out);
    else
        return EINVAL;
    memcpy((void *)(uintptr_t)in->response, &out, sizeof out);
    return 0;
}
