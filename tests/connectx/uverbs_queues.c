// The uverbs commands for completion channels, completion queues and shared receive queues.
#include "counting.h"
#include "uverbs.h"

int create_completion_channel(struct ib_uverbs_create_comp_channel_resp *out)
{
    int fd, our_end;
    int error = open_event_pipe(&fd, &our_end);
    if (error)
        return error;
    struct completion_channel *channel = allocate(sizeof *channel);
    channel->pipe = our_end;
    if (!set_descriptor(fd, COMPLETION_CHANNEL, channel)) {
        close_completion_channel(channel);
        system_close(fd);
        return EMFILE;
    }
    out->fd = fd;
    return 0;
}

void close_completion_channel(struct completion_channel *channel)
{
    struct object *object;
    LIST_FOREACH(object, &objects[CQ], link) {
        struct cq *cq = (struct cq *)object;
        if (cq->channel == channel)
            cq->channel = NULL;
    }
    system_close(channel->pipe);
    free(channel);
}

int create_cq(struct context *context, const struct ib_uverbs_create_cq *in,
              struct ib_uverbs_create_cq_resp *out)
{
    const struct mlx5_ib_create_cq *driver = (const void *)in->driver_data;
    if (in->cqe > MAX_CQ_ENTRIES || in->comp_vector >= COMPLETION_VECTORS)
        return EINVAL;
    struct cq *cq = create_object(CQ, sizeof *cq, context, NULL);
    if (!cq)
        return ENOMEM;
    cq->object.user_handle = in->user_handle;
    cq->channel = descriptor_owner(in->comp_channel, COMPLETION_CHANNEL);
    cq->ring = (struct ring){
        .base = (char *)(uintptr_t)driver->buf_addr,
        .size = in->cqe + 1,
        .stride = driver->cqe_size,
        .doorbell = (__be32 *)(uintptr_t)driver->db_addr,
    };
    cq->arm_command = NOT_ARMED;
    cq->ring.doorbell[1] = NOT_ARMED; // the first arm command is all zeros, and must look like a change
    step_at_extended_polls(cq);

    out->cq_handle = cq->object.handle;
    out->cqe = in->cqe;
    ((struct mlx5_ib_create_cq_resp *)out->driver_data)->cqn = cq->object.handle;
    return 0;
}

// A last entry in the old ring tells libmlx5 how much to copy to the new one.
int resize_cq(struct context *context, const struct ib_uverbs_resize_cq *in,
              struct ib_uverbs_resize_cq_resp *out)
{
    const struct mlx5_ib_resize_cq *driver = (const void *)in->driver_data;
    struct cq *cq = find_own_object(context, CQ, in->cq_handle);
    if (!cq || in->cqe > MAX_CQ_ENTRIES || unpolled_entries(cq) > MIN(in->cqe, cq->ring.size - 1))
        return EINVAL;
    write_entry(cq, &(struct mlx5_cqe64){.op_own = MLX5_CQE_RESIZE_CQ << 4});
    cq->ring.base = (char *)(uintptr_t)driver->buf_addr;
    cq->ring.size = in->cqe + 1;
    out->cqe = in->cqe;
    return 0;
}

int destroy_cq(struct context *context, const struct ib_uverbs_destroy_cq *in,
               struct ib_uverbs_destroy_cq_resp *out)
{
    struct cq *cq = find_own_object(context, CQ, in->cq_handle);
    if (!cq)
        return EINVAL;
    if (cq->object.users)
        return EBUSY;
    out->comp_events_reported = retract_completion_events(cq);
    out->async_events_reported = retract_async_events(&cq->object);
    return destroy_object(&cq->object);
}

int create_srq(struct context *context, const struct ib_uverbs_create_srq *in,
               struct ib_uverbs_create_srq_resp *out)
{
    const struct mlx5_ib_create_srq *driver = (const void *)in->driver_data;
    struct object *pd = find_own_object(context, PD, in->pd_handle);
    if (!pd || in->max_wr >= MAX_QUEUE_DEPTH || in->max_sge > MAX_SRQ_SGE)
        return EINVAL;
    struct srq *srq = create_object(SRQ, sizeof *srq, context, pd);
    if (!srq)
        return ENOMEM;
    srq->object.user_handle = in->user_handle;
    srq->ring = (struct ring){
        .base = (char *)(uintptr_t)driver->buf_addr,
        .size = in->max_wr + 1,
        .stride = 32,
        .doorbell = (__be32 *)(uintptr_t)driver->db_addr,
    };
    size_t needed = sizeof(struct mlx5_wqe_srq_next_seg) + in->max_sge * sizeof(struct mlx5_wqe_data_seg);
    while (srq->ring.stride < needed)
        srq->ring.stride *= 2;

    out->srq_handle = srq->object.handle;
    out->srqn = srq->object.handle;
    out->max_wr = in->max_wr;
    out->max_sge = in->max_sge;
    ((struct mlx5_ib_create_srq_resp *)out->driver_data)->srqn = srq->object.handle;
    return 0;
}

// The limit can be set, and the size cannot.
int modify_srq(struct context *context, const struct ib_uverbs_modify_srq *in)
{
    struct srq *srq = find_own_object(context, SRQ, in->srq_handle);
    if (!srq || in->attr_mask != IBV_SRQ_LIMIT || in->srq_limit >= srq->ring.size)
        return EINVAL;
    srq->limit = in->srq_limit;
    return 0;
}

int query_srq(struct context *context, const struct ib_uverbs_query_srq *in,
              struct ib_uverbs_query_srq_resp *out)
{
    struct srq *srq = find_own_object(context, SRQ, in->srq_handle);
    if (!srq)
        return EINVAL;
    out->max_wr = srq->ring.size - 1;
    out->max_sge = (srq->ring.stride - sizeof(struct mlx5_wqe_srq_next_seg)) / sizeof(struct mlx5_wqe_data_seg);
    out->srq_limit = srq->limit;
    return 0;
}

int destroy_srq(struct context *context, const struct ib_uverbs_destroy_srq *in,
                struct ib_uverbs_destroy_srq_resp *out)
{
    struct object *srq = find_own_object(context, SRQ, in->srq_handle);
    if (!srq)
        return EINVAL;
    if (srq->users)
        return EBUSY;
    out->events_reported = retract_async_events(srq);
    return destroy_object(srq);
}
