// The uverbs commands for queue pairs and address handles.
#include "uverbs.h"

// A context's first four queue pairs get a BlueFlame register each. The rest share eleven, under a lock.
static uint32_t next_blueflame_register(const struct context *context)
{
    unsigned earlier = 0;
    struct object *object;
    LIST_FOREACH(object, &objects[QP], link)
        earlier += object->context == context;
    unsigned index = earlier < 4 ? 12 + earlier : 1 + earlier % 11;
    return index / 2 * 4 + index % 2; // a page has four registers, of which libmlx5 uses two
}

// One buffer holds the receive ring and then the send ring.
static void locate_rings(struct qp *qp, const struct mlx5_ib_create_qp *driver)
{
    char *buffer = (char *)(uintptr_t)driver->buf_addr;
    __be32 *doorbells = (__be32 *)(uintptr_t)driver->db_addr;
    qp->rq = (struct ring){
        .base = buffer,
        .size = driver->rq_wqe_count,
        .stride = 1 << driver->rq_wqe_shift,
        .doorbell = doorbells + MLX5_RCV_DBR,
    };
    qp->sq = (struct ring){
        .base = buffer + qp->rq.size * qp->rq.stride,
        .size = driver->sq_wqe_count,
        .stride = MLX5_SEND_WQE_BB,
        .doorbell = doorbells + MLX5_SND_DBR,
    };
}

// The options for enhanced connection establishment (ECE). They mean nothing, and differ between the adapters
// so that a test can see an agreement.
static uint32_t ece_options(const struct context *context)
{
    return context->adapter == adapters ? 0x3 : 0x6;
}

int create_qp(struct context *context, const struct ib_uverbs_create_qp *in,
              struct ib_uverbs_create_qp_resp *out)
{
    const struct mlx5_ib_create_qp *driver = (const void *)in->driver_data;
    if (in->qp_type < IBV_QPT_RC || in->qp_type > IBV_QPT_UD || driver->flags & MLX5_QP_FLAG_SIGNATURE)
        return EOPNOTSUPP;
    struct object *pd = find_own_object(context, PD, in->pd_handle);
    struct cq *send_cq = find_own_object(context, CQ, in->send_cq_handle);
    struct cq *recv_cq = find_own_object(context, CQ, in->recv_cq_handle);
    struct srq *srq = in->is_srq ? find_own_object(context, SRQ, in->srq_handle) : NULL;
    if (!pd || !send_cq || !recv_cq || (in->is_srq && !srq))
        return EINVAL;

    struct mlx5_ib_create_qp_resp *driver_out = (void *)out->driver_data;
    driver_out->bfreg_index = next_blueflame_register(context);
    driver_out->ece_options = ece_options(context);
    struct qp *qp = create_object(QP, sizeof *qp, context, pd);
    if (!qp)
        return ENOMEM;
    qp->object.user_handle = in->user_handle;
    qp->type = in->qp_type;
    qp->number = qp_number_for(qp->object.handle);
    qp->user_index = driver->uidx;
    qp->scatters_to_cqe = qp->type != IBV_QPT_UD && driver->flags & MLX5_QP_FLAG_SCATTER_CQE;
    locate_rings(qp, driver);
    qp->attr.max_recv_wr = qp->rq.size;
    qp->attr.max_recv_sge = qp->rq.stride / sizeof(struct mlx5_wqe_data_seg);
    qp->attr.sq_sig_all = in->sq_sig_all;

    qp->send_cq = send_cq;
    qp->recv_cq = recv_cq;
    qp->srq = srq;
    send_cq->object.users++;
    recv_cq->object.users++;
    if (srq)
        srq->object.users++;

    out->qp_handle = qp->object.handle;
    out->qpn = qp->number;
    out->max_send_wr = in->max_send_wr;
    out->max_recv_wr = in->max_recv_wr;
    out->max_send_sge = in->max_send_sge;
    out->max_recv_sge = in->max_recv_sge;
    out->max_inline_data = in->max_inline_data;
    return 0;
}

// The kernel's checks of an address. On RoCE they include finding the destination's MAC address.
static int check_address(const struct adapter *adapter, uint8_t port, bool is_global, uint8_t gid_index,
                         const uint8_t *destination)
{
    if (port != PORT_NUMBER || (is_roce() && !is_global))
        return EINVAL;
    if (!is_global)
        return 0;
    const struct in6_addr *source = gid_entry(adapter, gid_index);
    if (!source)
        return gid_index < GID_SLOTS ? ENODATA : EINVAL;

    struct in6_addr ip;
    memcpy(&ip, destination, sizeof ip);
    bool holds_its_mac = kind_of(&ip) == LINK_LOCAL && !is_roce_v2_entry(gid_index);
    if (!is_roce() || holds_its_mac || IN6_IS_ADDR_MULTICAST(&ip))
        return 0;
    if (is_ipv4(source) != is_ipv4(&ip))
        return EINVAL;
    if (adapter_with_ip(&ip))
        return 0;
    return is_in_subnet(&ip) || kind_of(&ip) == LINK_LOCAL ? ETIMEDOUT : ENETUNREACH;
}

static bool may_move(enum ibv_qp_state from, enum ibv_qp_state to)
{
    switch (to) {
    case IBV_QPS_RESET:
    case IBV_QPS_ERR: return true;
    case IBV_QPS_INIT: return from == IBV_QPS_RESET || from == IBV_QPS_INIT;
    case IBV_QPS_RTR: return from == IBV_QPS_INIT;
    case IBV_QPS_RTS: return from == IBV_QPS_RTR || from == IBV_QPS_RTS || from == IBV_QPS_SQE;
    default: return from == to;
    }
}

static int check_attributes(const struct qp *qp, const struct ib_uverbs_modify_qp *in)
{
    uint32_t given = in->attr_mask;
    if ((given & IBV_QP_PORT && in->port_num != PORT_NUMBER) || (given & IBV_QP_PKEY_INDEX && in->pkey_index) ||
        (given & IBV_QP_MAX_QP_RD_ATOMIC && in->max_rd_atomic > MAX_READS) ||
        (given & IBV_QP_MAX_DEST_RD_ATOMIC && in->max_dest_rd_atomic > MAX_READS))
        return EINVAL;
    if (!(given & IBV_QP_AV))
        return 0;
    const struct ib_uverbs_qp_dest *to = &in->dest;
    return check_address(qp->object.context->adapter, to->port_num, to->is_global, to->sgid_index, to->dgid);
}

static void take_attributes(struct ib_uverbs_query_qp_resp *attr, const struct ib_uverbs_modify_qp *in)
{
    uint32_t given = in->attr_mask;
    if (given & IBV_QP_AV)
        attr->dest = in->dest;
    if (given & IBV_QP_PORT)
        attr->port_num = in->port_num;
    if (given & IBV_QP_QKEY)
        attr->qkey = in->qkey;
    if (given & IBV_QP_ACCESS_FLAGS)
        attr->qp_access_flags = in->qp_access_flags;
    if (given & IBV_QP_PATH_MTU)
        attr->path_mtu = in->path_mtu;
    if (given & IBV_QP_DEST_QPN)
        attr->dest_qp_num = in->dest_qp_num;
    if (given & IBV_QP_RQ_PSN)
        attr->rq_psn = in->rq_psn & MASK_24;
    if (given & IBV_QP_SQ_PSN)
        attr->sq_psn = in->sq_psn & MASK_24;
    if (given & IBV_QP_TIMEOUT)
        attr->timeout = in->timeout & 31;
    if (given & IBV_QP_RETRY_CNT)
        attr->retry_cnt = in->retry_cnt;
    if (given & IBV_QP_RNR_RETRY)
        attr->rnr_retry = in->rnr_retry;
    if (given & IBV_QP_MIN_RNR_TIMER)
        attr->min_rnr_timer = in->min_rnr_timer & 31;
    if (given & IBV_QP_MAX_QP_RD_ATOMIC)
        attr->max_rd_atomic = in->max_rd_atomic;
    if (given & IBV_QP_MAX_DEST_RD_ATOMIC)
        attr->max_dest_rd_atomic = in->max_dest_rd_atomic;
}

int modify_qp(struct context *context, const struct ib_uverbs_modify_qp *in)
{
    struct qp *qp = find_own_object(context, QP, in->qp_handle);
    if (!qp)
        return EINVAL;
    enum ibv_qp_state state = in->attr_mask & IBV_QP_STATE ? in->qp_state : qp->attr.qp_state;
    int error = may_move(qp->attr.qp_state, state) ? check_attributes(qp, in) : EINVAL;
    if (error)
        return error;

    take_attributes(&qp->attr, in);
    if (state == IBV_QPS_ERR)
        move_to_error(qp);
    if (state == IBV_QPS_RESET) {
        qp->sq.done = 0;
        qp->rq.done = 0;
        qp->stalled_since = 0;
    }
    qp->attr.qp_state = state;
    return 0;
}

// libmlx5 uses this form to ask for ECE options, and gets those that the adapter has.
int modify_qp_ex(struct context *context, const struct ib_uverbs_ex_modify_qp *in,
                 struct ib_uverbs_ex_modify_qp_resp *out)
{
    if (in->base.attr_mask & IBV_QP_RATE_LIMIT)
        return EOPNOTSUPP;
    const struct mlx5_ib_modify_qp *driver = (const void *)(in + 1);
    struct mlx5_ib_modify_qp_resp *driver_out = (void *)(out + 1);
    driver_out->ece_options = driver->ece_options & ece_options(context);
    return modify_qp(context, &in->base);
}

int query_qp(struct context *context, const struct ib_uverbs_query_qp *in,
             struct ib_uverbs_query_qp_resp *out)
{
    struct qp *qp = find_own_object(context, QP, in->qp_handle);
    if (!qp)
        return EINVAL;
    *out = qp->attr;
    out->cur_qp_state = out->qp_state;
    return 0;
}

int destroy_qp(struct context *context, const struct ib_uverbs_destroy_qp *in,
               struct ib_uverbs_destroy_qp_resp *out)
{
    struct object *qp = find_own_object(context, QP, in->qp_handle);
    if (!qp)
        return EINVAL;
    out->events_reported = retract_async_events(qp);
    return destroy_object(qp);
}

// libmlx5 asks only on RoCE. It keeps the address itself, and copies it into each request.
int create_ah(struct context *context, const struct ib_uverbs_create_ah *in,
              struct ib_uverbs_create_ah_resp *out)
{
    struct object *pd = find_own_object(context, PD, in->pd_handle);
    if (!pd)
        return EINVAL;
    const struct ib_uverbs_ah_attr *to = &in->attr;
    int error = check_address(context->adapter, to->port_num, to->is_global, to->grh.sgid_index, to->grh.dgid);
    if (error)
        return error;
    struct object *ah = create_object(AH, sizeof *ah, context, pd);
    if (!ah)
        return ENOMEM;
    out->ah_handle = ah->handle;
    return 0;
}
