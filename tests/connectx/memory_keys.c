// What keys allow: regions and windows as the adapter checks them, and copying through them.
#include "adapter.h"

void set_span(struct span *span, void *bytes, size_t length)
{
    span->length = length;
    span->count = 1;
    span->parts[0] = (struct iovec){.iov_base = bytes, .iov_len = length};
}

void copy_span(const struct span *to, const struct span *from)
{
    const struct iovec *target = to->parts, *source = from->parts;
    size_t written = 0, read = 0; // within those two parts
    while (target < to->parts + to->count && source < from->parts + from->count) {
        size_t length = MIN(target->iov_len - written, source->iov_len - read);
        memmove((char *)target->iov_base + written, (char *)source->iov_base + read, length);
        written += length;
        read += length;
        if (written == target->iov_len) {
            target++;
            written = 0;
        }
        if (read == source->iov_len) {
            source++;
            read = 0;
        }
    }
}

static bool allows(const struct memory_key *memory, struct accessor who, uint32_t key, uint64_t address,
                   uint64_t length)
{
    if (memory->key != key || memory->object.pd != who.pd || (memory->access & who.access) != who.access)
        return false;
    return length <= memory->length && address - memory->iova <= memory->length - length;
}

bool add_by_key(struct span *span, struct accessor who, uint32_t key, uint64_t address, uint64_t length)
{
    if (!length)
        return true;

    const struct memory_key *window = find_object(MW, key >> 8);
    if (window) {
        if (window->unbound || !allows(window, who, key, address, length))
            return false;
        if (window->owner != ANY_QP && window->owner != who.qp_number)
            return false;
        // The region behind a window needs no remote access of its own.
        who.access = who.access & ~IBV_ACCESS_REMOTE_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
        address += window->start - window->iova;
        key = window->parent_key;
    }

    const struct memory_key *region = find_object(MR, key >> 8);
    if (!region || !allows(region, who, key, address, length))
        return false;
    void *bytes = (void *)(uintptr_t)(region->start + (address - region->iova));
    span->parts[span->count++] = (struct iovec){.iov_base = bytes, .iov_len = length};
    span->length += length;
    return true;
}

// Follows the segments up to `end`, or until the span has `limit` bytes.
bool add_segments(struct span *span, struct accessor who, const struct mlx5_wqe_data_seg *segment,
                  const void *end, size_t limit)
{
    for (; (const void *)segment < end && be32toh(segment->lkey) != MLX5_INVALID_LKEY; segment++) {
        size_t length = segment->byte_count ? be32toh(segment->byte_count) : 1u << 31; // 0 means 2 GiB
        length = MIN(length, limit - span->length);
        if (!add_by_key(span, who, be32toh(segment->lkey), be64toh(segment->addr), length))
            return false;
    }
    return true;
}

static uint32_t window_access(uint8_t flags)
{
    uint32_t access = 0;
    if (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ)
        access |= IBV_ACCESS_REMOTE_READ;
    if (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE)
        access |= IBV_ACCESS_REMOTE_WRITE;
    if (flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC)
        access |= IBV_ACCESS_REMOTE_ATOMIC;
    return access;
}

int update_window(struct qp *qp, const struct mlx5_wqe_ctrl_seg *control)
{
    const struct mlx5_wqe_umr_ctrl_seg *checks = (const void *)(control + 1);
    const struct mlx5_wqe_mkey_context_seg *update = (const void *)(checks + 1);
    const struct mlx5_wqe_umr_klm_seg *parent = (const void *)(update + 1);

    struct memory_key *window = find_object(MW, be32toh(control->imm) >> 8);
    if (!window || window->object.pd != qp->object.pd)
        return MLX5_CQE_SYNDROME_MW_BIND_ERR;
    if (checks->flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE && !window->unbound)
        return MLX5_CQE_SYNDROME_MW_BIND_ERR;
    if (checks->flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN && window->owner != qp->number)
        return MLX5_CQE_SYNDROME_MW_BIND_ERR;

    window->key = window->object.handle << 8 | (be32toh(update->qpn_mkey) & 0xff);
    window->owner = be32toh(update->qpn_mkey) >> 8;
    window->unbound = update->free;
    if (window->unbound)
        return 0;
    window->iova = be64toh(update->start_addr);
    window->length = be64toh(update->len);
    window->access = window_access(update->access_flags);
    window->parent_key = be32toh(parent->mkey);
    window->start = be64toh(parent->address);
    return 0;
}

bool invalidate_window(struct qp *receiver, uint32_t key)
{
    struct memory_key *window = find_object(MW, key >> 8);
    if (!window || !window->type_2 || window->key != key || window->owner != receiver->number)
        return false;
    window->unbound = true;
    return true;
}
