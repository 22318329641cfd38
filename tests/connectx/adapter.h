// What an adapter does without the kernel: it takes requests from libmlx5's rings and writes completions.
//
// A "syndrome" is the error code in a completion, MLX5_CQE_SYNDROME_*_ERR. 0 is success.
#pragma once

#include <sys/uio.h>

#include "objects.h"

enum { MTU = 4096, MAX_MESSAGE = 1 << 30, MAX_READS = 16, ACK_DELAY_CODE = 16 };

// In place of a syndrome: the request cannot be delivered yet, and stays in its queue.
enum { TRY_LATER = -1 };

// memory_keys.c

// Pieces of the process's memory. No work queue entry has room for more.
struct span {
    size_t length;
    size_t count;
    struct iovec parts[64];
};

// Who asks for memory, and for what: IBV_ACCESS_* flags, of which a local read needs none.
struct accessor {
    const struct object *pd;
    uint32_t qp_number;
    uint32_t access;
};

void set_span(struct span *span, void *bytes, size_t length);
// Copies until either span ends.
void copy_span(const struct span *to, const struct span *from);
// Each adds memory to a span, or returns false if a key does not allow that.
bool add_by_key(struct span *span, struct accessor who, uint32_t key, uint64_t address, uint64_t length);
bool add_segments(struct span *span, struct accessor who, const struct mlx5_wqe_data_seg *segment,
                  const void *end, size_t limit);
// Carries out a request that binds or invalidates a window. Returns a syndrome.
int update_window(struct qp *qp, const struct mlx5_wqe_ctrl_seg *control);
// For a send with invalidate. Returns false if the key is not one that the receiver may give up.
bool invalidate_window(struct qp *receiver, uint32_t key);

// completion_queues.c

// The most that a completion can carry in place of the buffer.
enum { MAX_SCATTER_TO_CQE = 32 };

uint32_t unpolled_entries(const struct cq *cq);
void write_entry(struct cq *cq, const struct mlx5_cqe64 *cqe);
// Fills in the rest of `cqe` and writes it, unless the queue overruns.
void complete(struct qp *qp, struct cq *cq, struct mlx5_cqe64 *cqe, int syndrome);
// Takes up the program's arm command, and raises a completion event if one is due.
void notify_if_armed(struct cq *cq);

// work_queues.c

void move_to_error(struct qp *qp);
bool is_receiving(const struct qp *qp);
bool has_receive(const struct qp *qp);
// Uses up a posted receive, and fills it with `data` unless that is NULL. Returns the receiver's syndrome.
int deliver(struct qp *receiver, struct mlx5_cqe64 *cqe, const struct span *data);
// Serves every queue once. Returns whether any request was carried out.
bool run_adapters(void);

// requests.c

// Carries out one entry of a send queue, and adds to its completion. Returns a syndrome or TRY_LATER.
int execute(struct qp *qp, struct mlx5_wqe_ctrl_seg *control, void *end, struct mlx5_cqe64 *cqe);

// datagrams.c

// Returns the sender's syndrome. `arrival` is the receiver's completion so far.
int send_datagram(struct qp *qp, const struct mlx5_wqe_av *address, const struct span *data,
                  struct mlx5_cqe64 *arrival);
