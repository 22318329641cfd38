// One request, from both ends. There are no packets: it happens at once, waits whole, or fails.
#include "adapter.h"
#include "counting.h"

struct request {
    uint8_t opcode;
    uint32_t remote_access; // what it needs of the peer's memory, or 0 for a send
    uint8_t arrives_as;     // the opcode of the peer's completion
    bool takes_receive;
    bool is_atomic;
    bool fetches; // data flows back: a read or an atomic
    struct mlx5_wqe_ctrl_seg *control;
    struct mlx5_wqe_raddr_seg *remote;
    struct mlx5_wqe_atomic_seg *operands;
    struct span local;
};

// Returns false for an opcode that the adapter does not know.
static bool classify(struct request *request)
{
    switch (request->opcode) {
    case MLX5_OPCODE_SEND:
        request->arrives_as = MLX5_CQE_RESP_SEND;
        break;
    case MLX5_OPCODE_SEND_IMM:
        request->arrives_as = MLX5_CQE_RESP_SEND_IMM;
        break;
    case MLX5_OPCODE_SEND_INVAL:
        request->arrives_as = MLX5_CQE_RESP_SEND_INV;
        break;
    case MLX5_OPCODE_RDMA_WRITE_IMM:
        request->arrives_as = MLX5_CQE_RESP_WR_IMM;
        request->remote_access = IBV_ACCESS_REMOTE_WRITE;
        break;
    case MLX5_OPCODE_RDMA_WRITE:
        request->remote_access = IBV_ACCESS_REMOTE_WRITE;
        break;
    case MLX5_OPCODE_RDMA_READ:
        request->remote_access = IBV_ACCESS_REMOTE_READ;
        break;
    case MLX5_OPCODE_ATOMIC_CS:
    case MLX5_OPCODE_ATOMIC_FA:
        request->remote_access = IBV_ACCESS_REMOTE_ATOMIC;
        break;
    default:
        return false;
    }
    request->takes_receive = request->arrives_as != 0;
    request->is_atomic = request->remote_access == IBV_ACCESS_REMOTE_ATOMIC;
    request->fetches = request->is_atomic || request->remote_access == IBV_ACCESS_REMOTE_READ;
    return true;
}

static bool transport_has(const struct qp *qp, const struct request *request)
{
    if (qp->type == IBV_QPT_UD)
        return !request->remote_access;
    return qp->type == IBV_QPT_RC || !request->fetches;
}

// Reads the segments after the control segment, and finds the local memory. Returns a syndrome.
static int read_segments(const struct qp *qp, struct request *request, void *end)
{
    char *next = (char *)(request->control + 1);
    if (qp->type == IBV_QPT_UD)
        next += sizeof(struct mlx5_wqe_datagram_seg);
    if (request->remote_access) {
        request->remote = (void *)next;
        next += sizeof *request->remote;
    }
    if (request->is_atomic) {
        request->operands = (void *)next;
        next += sizeof *request->operands;
    }

    struct mlx5_wqe_inl_data_seg *inlined = (void *)next;
    if (next < (char *)end && be32toh(inlined->byte_count) & MLX5_INLINE_SEG) {
        char *bytes = (char *)(inlined + 1);
        set_span(&request->local, bytes, be32toh(inlined->byte_count) & 0x3ff);
        if (request->fetches || bytes + request->local.length > (char *)end)
            return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    } else {
        struct accessor who = {qp->object.pd, qp->number, request->fetches ? IBV_ACCESS_LOCAL_WRITE : 0};
        if (!add_segments(&request->local, who, (void *)next, end, SIZE_MAX))
            return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    }
    size_t length = request->local.length;
    bool fits = request->is_atomic ? length == sizeof(uint64_t) : length <= MAX_MESSAGE;
    return fits ? 0 : MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
}

// The queue pair that a connected one is addressed to, or NULL.
static struct qp *addressee(const struct qp *qp)
{
    const struct ib_uverbs_qp_dest *path = &qp->attr.dest;
    struct destination destination = {.lid = path->dlid, .has_gid = path->is_global};
    memcpy(&destination.gid, path->dgid, sizeof destination.gid);
    return find_qp(adapter_at(destination), qp->attr.dest_qp_num);
}

static bool gets_through(const struct qp *qp, const struct qp *peer)
{
    if (!peer || peer->type != qp->type || !is_receiving(peer))
        return false;
    // A reliable request must be the next in sequence, and its acknowledgement must find the way back.
    return qp->type != IBV_QPT_RC || (peer->attr.rq_psn == qp->attr.sq_psn && addressee(peer) == qp);
}

#define FOR_EVER UINT64_MAX

// A reliable request that cannot be delivered waits for so long, and then fails. An unreliable one is lost.
static int stall(struct qp *qp, uint64_t patience, int syndrome)
{
    if (qp->type != IBV_QPT_RC)
        return 0;
    if (!qp->stalled_since)
        qp->stalled_since = now();
    return now() - qp->stalled_since >= patience ? syndrome : TRY_LATER;
}

static uint64_t patience_for_answer(const struct qp *qp)
{
    return qp->attr.timeout ? time_of_code(qp->attr.timeout) * (qp->attr.retry_cnt + 1) : FOR_EVER;
}

static uint64_t patience_for_receive(const struct qp *qp, const struct qp *peer)
{
    if (qp->attr.rnr_retry == 7)
        return FOR_EVER;
    // Codes 1 to 31 stand for 10, 20, 30, 40, 60, 80, 120 ... microseconds, and 0 for the next: 655 ms.
    unsigned code = peer->attr.min_rnr_timer ? peer->attr.min_rnr_timer : 32;
    uint64_t pause = code == 1 ? 10 : (code % 2 ? 15 : 10) << code / 2;
    return pause * MICROSECOND * qp->attr.rnr_retry;
}

// The peer turns a request down. Only a reliable connection hears of it.
static int refuse(struct qp *peer, int syndrome)
{
    if (peer->type != IBV_QPT_RC)
        return 0;
    move_to_error(peer);
    bool of_access = syndrome == MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    raise_async_event(&peer->object, of_access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
    return syndrome;
}

// The peer's checks, which find the remote memory. Returns a syndrome.
static int admit(struct qp *peer, const struct request *request, struct span *remote)
{
    if (request->opcode == MLX5_OPCODE_SEND_INVAL && !invalidate_window(peer, be32toh(request->control->imm)))
        return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    if (!request->remote_access)
        return 0;

    uint64_t address = be64toh(request->remote->raddr);
    if (request->remote_access & ~peer->attr.qp_access_flags ||
        (request->fetches && !peer->attr.max_dest_rd_atomic) ||
        (request->is_atomic && address % sizeof(uint64_t)))
        return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    struct accessor who = {peer->object.pd, peer->number, request->remote_access};
    if (!add_by_key(remote, who, be32toh(request->remote->rkey), address, request->local.length))
        return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    return 0;
}

// Returns the word's old value.
static uint64_t apply_atomic(const struct request *request, uint64_t *word)
{
    uint64_t operand = be64toh(request->operands->swap_add);
    if (request->opcode == MLX5_OPCODE_ATOMIC_FA)
        return __sync_fetch_and_add(word, operand);
    return __sync_val_compare_and_swap(word, be64toh(request->operands->compare), operand);
}

static void fetch(const struct qp *qp, struct request *request, struct span *remote, struct mlx5_cqe64 *cqe)
{
    uint64_t old;
    if (request->is_atomic) {
        old = apply_atomic(request, remote->parts[0].iov_base);
        set_span(remote, &old, sizeof old);
    }
    size_t length = request->local.length;
    if (qp->scatters_to_cqe && qp->attr.sq_sig_all && length && length <= MAX_SCATTER_TO_CQE) {
        set_span(&request->local, cqe, MAX_SCATTER_TO_CQE);
        cqe->op_own |= MLX5_INLINE_SCATTER_32;
    }
    copy_span(&request->local, remote);
}

static int send_connected(struct qp *qp, struct request *request, struct mlx5_cqe64 *cqe,
                          struct mlx5_cqe64 *arrival)
{
    struct qp *peer = addressee(qp);
    // perftest needs two processes, so while it is counted a write to another one just completes.
    if (counting && request->opcode == MLX5_OPCODE_RDMA_WRITE && is_of_another_process(qp->attr.dest_qp_num))
        return 0;
    if (!gets_through(qp, peer))
        return stall(qp, patience_for_answer(qp), MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
    if (request->takes_receive && !has_receive(peer))
        return stall(qp, patience_for_receive(qp, peer), MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);

    struct span remote = {0};
    int syndrome = admit(peer, request, &remote);
    if (syndrome)
        return refuse(peer, syndrome);
    if (request->fetches)
        fetch(qp, request, &remote, cqe);
    else if (request->remote_access)
        copy_span(&remote, &request->local);
    qp->attr.sq_psn = (qp->attr.sq_psn + 1) & MASK_24;
    peer->attr.rq_psn = qp->attr.sq_psn;

    if (request->takes_receive)
        syndrome = deliver(peer, arrival, request->remote_access ? NULL : &request->local);
    if (!syndrome || qp->type != IBV_QPT_RC)
        return 0;
    bool too_long = syndrome == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    return too_long ? MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR : MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
}

int execute(struct qp *qp, struct mlx5_wqe_ctrl_seg *control, void *end, struct mlx5_cqe64 *cqe)
{
    struct request request = {.opcode = be32toh(control->opmod_idx_opcode) & 0xff, .control = control};
    if (request.opcode == MLX5_OPCODE_NOP)
        return 0;
    if (request.opcode == MLX5_OPCODE_UMR)
        return update_window(qp, control);
    if (!classify(&request) || !transport_has(qp, &request))
        return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    int syndrome = read_segments(qp, &request, end);
    if (syndrome)
        return syndrome;

    cqe->byte_cnt = htobe32(request.local.length);
    struct mlx5_cqe64 arrival = {
        .slid = htobe16(is_roce() ? 0 : qp->object.context->adapter->lid),
        .flags_rqpn = htobe32(qp->number),
        .imm_inval_pkey = request.opcode == MLX5_OPCODE_SEND ? 0 : control->imm,
        .byte_cnt = cqe->byte_cnt,
        .op_own = request.arrives_as << 4 | (control->fm_ce_se & MLX5_WQE_CTRL_SOLICITED),
    };
    if (qp->type == IBV_QPT_UD)
        return send_datagram(qp, (struct mlx5_wqe_av *)(control + 1), &request.local, &arrival);
    return send_connected(qp, &request, cqe, &arrival);
}
