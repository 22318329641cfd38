// Completion queues as the adapter sees them: writing entries, overruns, and arming.
#include "adapter.h"

uint32_t unpolled_entries(const struct cq *cq)
{
    return (cq->ring.done - ring_doorbell(&cq->ring)) & MASK_24;
}

void write_entry(struct cq *cq, const struct mlx5_cqe64 *cqe)
{
    // An entry of 128 bytes has the completion in its second half.
    char *entry = ring_entry(&cq->ring, cq->ring.done);
    struct mlx5_cqe64 *to = (struct mlx5_cqe64 *)(entry + cq->ring.stride - sizeof *to);
    // The last byte hands the entry over. Its lowest bit changes with each lap of the ring.
    bool odd_lap = cq->ring.done & cq->ring.size;
    memcpy(to, cqe, offsetof(struct mlx5_cqe64, op_own));
    __atomic_store_n(&to->op_own, cqe->op_own | odd_lap, __ATOMIC_RELEASE);
    cq->ring.done++;
}

void complete(struct qp *qp, struct cq *cq, struct mlx5_cqe64 *cqe, int syndrome)
{
    if (!cq->overrun && unpolled_entries(cq) >= cq->ring.size) {
        cq->overrun = true;
        raise_async_event(&cq->object, IBV_EVENT_CQ_ERR);
    }
    if (cq->overrun) {
        if (qp->attr.qp_state != IBV_QPS_ERR) {
            move_to_error(qp);
            raise_async_event(&qp->object, IBV_EVENT_QP_FATAL);
        }
        return;
    }

    cqe->srqn_uidx = htobe32(qp->user_index);
    cqe->sop_drop_qpn |= htobe32(qp->number);
    if (syndrome) {
        bool of_request = mlx5dv_get_cqe_opcode(cqe) == MLX5_CQE_REQ;
        cqe->op_own = (of_request ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR) << 4;
        ((struct mlx5_err_cqe *)cqe)->syndrome = syndrome;
    } else {
        cqe->timestamp = htobe64(now());
    }
    write_entry(cq, cqe);
    if (syndrome || mlx5dv_get_cqe_se(cqe))
        cq->solicited = cq->ring.done;
}

// An arm command holds a sequence number from bit 28, the "solicited only" flag, and the index that the program
// has polled up to. An armed queue fires once it holds an entry past that index, even one that was there
// before. A command with a stale sequence number, given before the last event was read, is ignored.
void notify_if_armed(struct cq *cq)
{
    uint32_t command = be32toh(__atomic_exchange_n(&cq->ring.doorbell[1], NOT_ARMED, __ATOMIC_ACQUIRE));
    if (command != NOT_ARMED && command >> 28 == cq->completion_events % 4)
        cq->arm_command = command;
    if (!cq->channel || cq->arm_command == NOT_ARMED)
        return;

    uint32_t written = cq->arm_command & MLX5_CQ_DB_REQ_NOT_SOL ? cq->solicited : cq->ring.done;
    uint32_t ahead = (written - cq->arm_command) & MASK_24;
    if (ahead > 0 && ahead <= MASK_24 / 2) {
        raise_completion_event(cq);
        cq->arm_command = NOT_ARMED;
    }
}
