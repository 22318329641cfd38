// The kernel's side of a uverbs node: the commands that libibverbs and libmlx5 write to it.
//
// Each command returns 0 or an errno. Its response starts out zeroed, and mlx5's own part of a command or a
// response follows the common one as `driver_data`.
#pragma once

#include <rdma/mlx5-abi.h>

#include "adapter.h"

enum { COMPLETION_VECTORS = 8, MAX_CQ_ENTRIES = (1 << 22) - 1, MAX_QUEUE_DEPTH = 1 << 15, MAX_SRQ_SGE = 31 };

// uverbs.c

// Returns a descriptor, or -1 with errno set.
int open_uverbs(const struct adapter *adapter);
int uverbs_command(struct context *context, const void *bytes);
void close_uverbs(struct context *context);

// uverbs_queues.c

int create_completion_channel(struct ib_uverbs_create_comp_channel_resp *out);
void close_completion_channel(struct completion_channel *channel);

int create_cq(struct context *context, const struct ib_uverbs_create_cq *in,
              struct ib_uverbs_create_cq_resp *out);
int resize_cq(struct context *context, const struct ib_uverbs_resize_cq *in,
              struct ib_uverbs_resize_cq_resp *out);
int destroy_cq(struct context *context, const struct ib_uverbs_destroy_cq *in,
               struct ib_uverbs_destroy_cq_resp *out);

int create_srq(struct context *context, const struct ib_uverbs_create_srq *in,
               struct ib_uverbs_create_srq_resp *out);
int modify_srq(struct context *context, const struct ib_uverbs_modify_srq *in);
int query_srq(struct context *context, const struct ib_uverbs_query_srq *in,
              struct ib_uverbs_query_srq_resp *out);
int destroy_srq(struct context *context, const struct ib_uverbs_destroy_srq *in,
                struct ib_uverbs_destroy_srq_resp *out);

// uverbs_queue_pairs.c

int create_qp(struct context *context, const struct ib_uverbs_create_qp *in,
              struct ib_uverbs_create_qp_resp *out);
int modify_qp(struct context *context, const struct ib_uverbs_modify_qp *in);
int modify_qp_ex(struct context *context, const struct ib_uverbs_ex_modify_qp *in,
                 struct ib_uverbs_ex_modify_qp_resp *out);
int query_qp(struct context *context, const struct ib_uverbs_query_qp *in,
             struct ib_uverbs_query_qp_resp *out);
int destroy_qp(struct context *context, const struct ib_uverbs_destroy_qp *in,
               struct ib_uverbs_destroy_qp_resp *out);

int create_ah(struct context *context, const struct ib_uverbs_create_ah *in,
              struct ib_uverbs_create_ah_resp *out);
