// Send and receive queues as the adapter sees them: taking entries in order, and flushing after an error.
#include "adapter.h"

void move_to_error(struct qp *qp)
{
    if (qp->srq && qp->attr.qp_state != IBV_QPS_ERR)
        qp->owes_last_wqe = true;
    qp->attr.qp_state = IBV_QPS_ERR;
}

bool is_receiving(const struct qp *qp)
{
    return qp->attr.qp_state >= IBV_QPS_RTR && qp->attr.qp_state != IBV_QPS_ERR;
}

bool has_receive(const struct qp *qp)
{
    return ring_pending(qp->srq ? &qp->srq->ring : &qp->rq);
}

// A receive that has been taken off its queue.
struct receive {
    uint16_t index;
    const struct mlx5_wqe_data_seg *segments;
    const void *end;
    const struct object *pd;
};

static struct receive take_own_receive(struct qp *qp)
{
    uint16_t index = qp->rq.done++;
    char *entry = ring_entry(&qp->rq, index);
    return (struct receive){index, (void *)entry, entry + qp->rq.stride, qp->object.pd};
}

static struct receive take_shared_receive(struct srq *srq)
{
    uint16_t index = srq->head;
    struct mlx5_wqe_srq_next_seg *link = ring_entry(&srq->ring, index);
    srq->head = be16toh(link->next_wqe_index);
    srq->ring.done++;
    if (ring_pending(&srq->ring) < srq->limit) {
        srq->limit = 0;
        raise_async_event(&srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return (struct receive){index, (void *)(link + 1), (char *)link + srq->ring.stride, srq->object.pd};
}

static int fill(struct qp *qp, struct receive receive, struct mlx5_cqe64 *cqe, const struct span *data)
{
    struct accessor who = {receive.pd, qp->number, IBV_ACCESS_LOCAL_WRITE};
    struct span buffer = {0};
    if (!add_segments(&buffer, who, receive.segments, receive.end, data->length))
        return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    if (buffer.length < data->length)
        return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    // These bytes reach the buffer only when libmlx5 polls the completion.
    if (qp->scatters_to_cqe && data->length && data->length <= MAX_SCATTER_TO_CQE) {
        set_span(&buffer, cqe, MAX_SCATTER_TO_CQE);
        cqe->op_own |= MLX5_INLINE_SCATTER_32;
    }
    copy_span(&buffer, data);
    return 0;
}

int deliver(struct qp *receiver, struct mlx5_cqe64 *cqe, const struct span *data)
{
    struct receive receive = receiver->srq ? take_shared_receive(receiver->srq) : take_own_receive(receiver);
    int syndrome = data ? fill(receiver, receive, cqe, data) : 0;
    cqe->wqe_counter = htobe16(receive.index);
    complete(receiver, receiver->recv_cq, cqe, syndrome);
    if (syndrome)
        move_to_error(receiver);
    return syndrome;
}

static void flush_receives(struct qp *qp)
{
    while (ring_pending(&qp->rq)) {
        struct mlx5_cqe64 cqe = {.op_own = MLX5_CQE_RESP_SEND << 4};
        cqe.wqe_counter = htobe16(take_own_receive(qp).index);
        complete(qp, qp->recv_cq, &cqe, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    }
}

// Carries out or flushes the first entry of the send queue. Returns how many blocks of the ring it took up,
// or 0 if it has to wait.
static int serve_request(struct qp *qp)
{
    // An entry may wrap round the end of the ring, so it is read from a copy.
    _Alignas(64) char copy[16 * MLX5_SEND_WQE_BB];
    struct mlx5_wqe_ctrl_seg *control = ring_entry(&qp->sq, qp->sq.done);
    size_t size = (be32toh(control->qpn_ds) & 0x3f) * 16;
    int blocks = MAX(howmany(size, MLX5_SEND_WQE_BB), 1);
    for (int i = 0; i < blocks; i++)
        memcpy(copy + i * MLX5_SEND_WQE_BB, ring_entry(&qp->sq, qp->sq.done + i), MLX5_SEND_WQE_BB);
    control = (struct mlx5_wqe_ctrl_seg *)copy;

    uint8_t opcode = be32toh(control->opmod_idx_opcode);
    uint16_t index = be32toh(control->opmod_idx_opcode) >> 8;
    struct mlx5_cqe64 cqe = {
        .sop_drop_qpn = htobe32((uint32_t)opcode << 24),
        .wqe_counter = htobe16(qp->sq.done),
    };
    int syndrome;
    if (qp->attr.qp_state != IBV_QPS_RTS)
        syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    else if (!size || be32toh(control->qpn_ds) >> 8 != qp->number || index != (uint16_t)qp->sq.done)
        syndrome = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    else
        syndrome = execute(qp, control, copy + size, &cqe);
    if (syndrome == TRY_LATER)
        return 0;

    qp->sq.done += blocks;
    qp->stalled_since = 0;
    if (syndrome && qp->type == IBV_QPT_RC)
        move_to_error(qp);
    else if (syndrome && qp->attr.qp_state == IBV_QPS_RTS)
        qp->attr.qp_state = IBV_QPS_SQE;
    if (syndrome || control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE)
        complete(qp, qp->send_cq, &cqe, syndrome);
    return blocks;
}

// Works through what one queue pair has posted. Returns whether it got through any request.
static bool serve(struct qp *qp)
{
    int posted = qp->attr.qp_state >= IBV_QPS_RTS ? ring_pending(&qp->sq) : 0;
    int taken = 0;
    while (taken < posted) {
        int blocks = serve_request(qp);
        if (!blocks)
            break;
        taken += blocks;
    }
    if (qp->attr.qp_state == IBV_QPS_ERR)
        flush_receives(qp);
    if (qp->owes_last_wqe) {
        qp->owes_last_wqe = false;
        raise_async_event(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
    }
    return taken > 0;
}

bool run_adapters(void)
{
    bool worked = false;
    struct object *object;
    LIST_FOREACH(object, &objects[QP], link)
        if (!object->taken_over)
            worked |= serve((struct qp *)object);
    LIST_FOREACH(object, &objects[CQ], link)
        if (!object->taken_over)
            notify_if_armed((struct cq *)object);
    return worked;
}
