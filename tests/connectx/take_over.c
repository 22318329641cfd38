// Lets a test play the adapter for one queue pair and its completion queues.
#include "adapter.h"
#include "interpose.h"

// The memory that libmlx5 shares with the adapter, as it describes that itself.
struct view {
    struct iovec sends, receives, records, doorbell, queue_records, arm_doorbell;
    uint32_t receive_stride, completion_stride, queue_number;
};

// From now on the stand-in leaves the queue pair and its completion queues alone. Nothing may have been posted.
EXPORT void connectx_take_over(struct ibv_qp *theirs, struct view *view)
{
    struct mlx5dv_qp pair = {0};
    struct mlx5dv_cq queue = {0};
    struct mlx5dv_obj wanted = {.qp = {theirs, &pair}, .cq = {theirs->send_cq, &queue}};
    void *library = dlopen("libmlx5.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(&mlx5dv_init_obj) init_obj = dlvsym(library, "mlx5dv_init_obj", "MLX5_1.2");
    if (init_obj(&wanted, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ))
        abort();
    dlclose(library);
    *view = (struct view){
        .sends = {pair.sq.buf, pair.sq.wqe_cnt * pair.sq.stride},
        .receives = {pair.rq.buf, pair.rq.wqe_cnt * pair.rq.stride},
        .records = {pair.dbrec, 8},
        .doorbell = {pair.bf.reg, 2 * pair.bf.size},
        .queue_records = {queue.dbrec, 8},
        .arm_doorbell = {(char *)queue.cq_uar + MLX5_CQ_DOORBELL, 8},
        .receive_stride = pair.rq.stride,
        .completion_stride = queue.cqe_size,
        .queue_number = queue.cqn,
    };
    lock();
    struct qp *qp = find_object(QP, theirs->handle);
    qp->object.taken_over = qp->send_cq->object.taken_over = qp->recv_cq->object.taken_over = true;
    unlock();
}

// Writes `count` copies of `entry` to the queue pair's completion queue for sends. It adds only the lap and
// libmlx5's name for the queue pair. Returns false if that overran the queue.
EXPORT bool connectx_report(struct ibv_qp *theirs, const void *entry, uint32_t count)
{
    struct mlx5_cqe64 cqe;
    memcpy(&cqe, entry, sizeof cqe);
    lock();
    struct qp *qp = find_object(QP, theirs->handle);
    struct cq *cq = qp->send_cq;
    cqe.srqn_uidx = htobe32(qp->user_index);
    bool fits = unpolled_entries(cq) + count <= cq->ring.size;
    while (count--)
        write_entry(cq, &cqe);
    if (mlx5dv_get_cqe_se(&cqe))
        cq->solicited = cq->ring.done;
    notify_if_armed(cq);
    unlock();
    return fits;
}

// The next queue pair that this thread makes gets `number`, even if another has it. The test must take it over.
EXPORT void connectx_reuse_number(uint32_t number)
{
    reused_qp_number = number;
}
