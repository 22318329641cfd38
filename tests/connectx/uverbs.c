// A uverbs node: opening it, the commands for the device, domains and memory, and the choice of a command.
#include "uverbs.h"

#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096 };

// The node is a memfd. That refuses ioctls with ENOTTY, which makes libibverbs send its commands by write(),
// and it supplies the pages that libmlx5 maps as the adapter's registers. Nothing reads those pages: the
// adapter follows the doorbell records.
int open_uverbs(const struct adapter *adapter)
{
    int fd = memfd_create("uverbs", MFD_CLOEXEC);
    if (fd < 0)
        return -1;
    struct context *context = allocate(sizeof *context);
    *context = (struct context){.adapter = adapter, .async_pipe = -1};
    if (ftruncate(fd, 1 << 30) || !set_descriptor(fd, UVERBS_NODE, context)) {
        free(context);
        system_close(fd);
        errno = EMFILE;
        return -1;
    }
    return fd;
}

void close_uverbs(struct context *context)
{
    destroy_objects_of(context);
    if (context->async_pipe >= 0)
        system_close(context->async_pipe);
    free(context);
}

static int get_context(struct context *context, const struct ib_uverbs_get_context *in,
                       struct ib_uverbs_get_context_resp *out)
{
    const struct mlx5_ib_alloc_ucontext_req_v2 *driver = (const void *)in->driver_data;
    if (driver->flags) // DEVX
        return EOPNOTSUPP;
    int async_fd;
    int error = open_event_pipe(&async_fd, &context->async_pipe);
    if (error)
        return error;
    out->async_fd = async_fd;
    out->num_comp_vectors = COMPLETION_VECTORS;
    *(struct mlx5_ib_alloc_ucontext_resp *)out->driver_data = (struct mlx5_ib_alloc_ucontext_resp){
        .qp_tab_size = 1 << 18,
        .comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_ECE,
        .bf_reg_size = 512,
        .tot_bfregs = 16,
        .num_dyn_bfregs = 1024,
        .cache_line_size = 64,
        .max_sq_desc_sz = 1024,
        .max_rq_desc_sz = 512,
        .max_send_wqebb = MAX_QUEUE_DEPTH,
        .max_recv_wr = MAX_QUEUE_DEPTH,
        .max_srq_recv_wr = MAX_QUEUE_DEPTH,
        .num_ports = 1,
        .cqe_version = 1,
        .log_uar_size = 12,
        .num_uars_per_page = 1,
        .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
    };
    return 0;
}

static int query_device(struct context *context, struct ib_uverbs_query_device_resp *out)
{
    *out = (struct ib_uverbs_query_device_resp){
        .fw_ver = 16ull << 32 | 35 << 16 | 2000, // 16.35.2000
        .node_guid = htobe64(context->adapter->guid),
        .sys_image_guid = htobe64(context->adapter->guid),
        .vendor_id = 0x02c9,
        .vendor_part_id = 4119, // ConnectX-5
        .device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW |
                            IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS,
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~(uint64_t)(PAGE - 1),
        .max_qp = 1 << 18,
        .max_qp_wr = MAX_QUEUE_DEPTH,
        .max_sge = 30,
        .max_sge_rd = 30,
        .max_cq = 1 << 24,
        .max_cqe = MAX_CQ_ENTRIES,
        .max_mr = 1 << 24,
        .max_mw = 1 << 24,
        .max_pd = 1 << 23,
        .max_ah = INT_MAX,
        .max_qp_rd_atom = MAX_READS,
        .max_qp_init_rd_atom = MAX_READS,
        .max_res_rd_atom = 1 << 22,
        .atomic_cap = IBV_ATOMIC_HCA,
        .max_srq = 1 << 23,
        .max_srq_wr = MAX_QUEUE_DEPTH - 1,
        .max_srq_sge = MAX_SRQ_SGE,
        .max_pkeys = 128,
        .local_ca_ack_delay = ACK_DELAY_CODE,
        .phys_port_cnt = 1,
    };
    return 0;
}

static int query_device_ex(struct context *context, struct ib_uverbs_ex_query_device_resp *out)
{
    out->response_length = offsetof(struct ib_uverbs_ex_query_device_resp, device_cap_flags_ex);
    out->timestamp_mask = INT64_MAX;
    out->hca_core_clock = 1000000; // kHz, since timestamps are nanoseconds
    return query_device(context, &out->base);
}

static int query_port(struct context *context, const struct ib_uverbs_query_port *in,
                      struct ib_uverbs_query_port_resp *out)
{
    if (in->port_num != PORT_NUMBER)
        return EINVAL;
    *out = (struct ib_uverbs_query_port_resp){
        .state = IBV_PORT_ACTIVE,
        .phys_state = 5, // LinkUp
        .max_mtu = IBV_MTU_4096,
        .active_mtu = IBV_MTU_4096,
        .max_msg_sz = MAX_MESSAGE,
        .gid_tbl_len = GID_SLOTS,
        .pkey_tbl_len = 1,
        .max_vl_num = 3,    // four lanes
        .active_width = 2,  // 4X
        .active_speed = 32, // EDR
    };
    if (is_roce()) {
        out->link_layer = IBV_LINK_LAYER_ETHERNET;
        out->flags = IBV_QPF_GRH_REQUIRED;
    } else {
        out->link_layer = IBV_LINK_LAYER_INFINIBAND;
        out->lid = context->adapter->lid;
        out->sm_lid = 1;
    }
    return 0;
}

static int alloc_pd(struct context *context, struct ib_uverbs_alloc_pd_resp *out)
{
    struct object *pd = create_object(PD, sizeof *pd, context, NULL);
    if (!pd)
        return ENOMEM;
    out->pd_handle = pd->handle;
    return 0;
}

static struct memory_key *create_key(enum kind kind, struct object *pd)
{
    static uint8_t variant;
    struct memory_key *memory = create_object(kind, sizeof *memory, pd->context, pd);
    if (memory)
        memory->key = memory->object.handle << 8 | ++variant;
    return memory;
}

static int reg_mr(struct context *context, const struct ib_uverbs_reg_mr *in,
                  struct ib_uverbs_reg_mr_resp *out)
{
    struct object *pd = find_own_object(context, PD, in->pd_handle);
    uint32_t access = in->access_flags;
    uint64_t offset = in->start % PAGE;
    if (!pd || !in->length || offset != in->hca_va % PAGE)
        return EINVAL;
    if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) && !(access & IBV_ACCESS_LOCAL_WRITE))
        return EINVAL;
    if (access & IBV_ACCESS_ON_DEMAND)
        return EOPNOTSUPP;
    // Faults the pages in as pinning would, and fails where pinning would.
    bool writable = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    void *first_page = (void *)(uintptr_t)(in->start - offset);
    if (madvise(first_page, offset + in->length, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
        return EFAULT;

    struct memory_key *region = create_key(MR, pd);
    if (!region)
        return ENOMEM;
    region->access = access;
    region->iova = in->hca_va;
    region->length = in->length;
    region->start = in->start;
    out->mr_handle = region->object.handle;
    out->lkey = region->key;
    out->rkey = region->key;
    return 0;
}

static int alloc_mw(struct context *context, const struct ib_uverbs_alloc_mw *in,
                    struct ib_uverbs_alloc_mw_resp *out)
{
    struct object *pd = find_own_object(context, PD, in->pd_handle);
    if (!pd)
        return EINVAL;
    struct memory_key *window = create_key(MW, pd);
    if (!window)
        return ENOMEM;
    window->unbound = true;
    window->type_2 = in->mw_type == IBV_MW_TYPE_2;
    window->owner = ANY_QP;
    out->mw_handle = window->object.handle;
    out->rkey = window->key;
    return 0;
}

// For the kinds that have no events, whose command is just the handle.
static int destroy(struct context *context, enum kind kind, const uint32_t *handle)
{
    struct object *object = find_own_object(context, kind, *handle);
    return object ? destroy_object(object) : EINVAL;
}

int uverbs_command(struct context *context, const void *bytes)
{
    // The address of the response, if there is one, comes first after the header.
    const struct ib_uverbs_cmd_hdr *header = bytes;
    const void *in = header + 1;
    void *out = NULL;
    if (header->out_words) {
        out = (void *)(uintptr_t)*(const uint64_t *)in;
        bool extended = header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED;
        memset(out, 0, header->out_words * (extended ? 8 : 4));
    }

    switch (header->command) {
    case IB_USER_VERBS_CMD_GET_CONTEXT: return get_context(context, in, out);
    case IB_USER_VERBS_CMD_QUERY_DEVICE: return query_device(context, out);
    case IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE:
        return query_device_ex(context, out);
    case IB_USER_VERBS_CMD_QUERY_PORT: return query_port(context, in, out);
    case IB_USER_VERBS_CMD_ALLOC_PD: return alloc_pd(context, out);
    case IB_USER_VERBS_CMD_DEALLOC_PD: return destroy(context, PD, in);
    case IB_USER_VERBS_CMD_REG_MR: return reg_mr(context, in, out);
    case IB_USER_VERBS_CMD_DEREG_MR: return destroy(context, MR, in);
    case IB_USER_VERBS_CMD_ALLOC_MW: return alloc_mw(context, in, out);
    case IB_USER_VERBS_CMD_DEALLOC_MW: return destroy(context, MW, in);
    case IB_USER_VERBS_CMD_CREATE_AH: return create_ah(context, in, out);
    case IB_USER_VERBS_CMD_DESTROY_AH: return destroy(context, AH, in);
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: return create_completion_channel(out);
    case IB_USER_VERBS_CMD_CREATE_CQ: return create_cq(context, in, out);
    case IB_USER_VERBS_CMD_RESIZE_CQ: return resize_cq(context, in, out);
    case IB_USER_VERBS_CMD_DESTROY_CQ: return destroy_cq(context, in, out);
    case IB_USER_VERBS_CMD_CREATE_SRQ: return create_srq(context, in, out);
    case IB_USER_VERBS_CMD_MODIFY_SRQ: return modify_srq(context, in);
    case IB_USER_VERBS_CMD_QUERY_SRQ: return query_srq(context, in, out);
    case IB_USER_VERBS_CMD_DESTROY_SRQ: return destroy_srq(context, in, out);
    case IB_USER_VERBS_CMD_CREATE_QP: return create_qp(context, in, out);
    case IB_USER_VERBS_CMD_MODIFY_QP: return modify_qp(context, in);
    case IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP:
        return modify_qp_ex(context, (const void *)((const struct ib_uverbs_ex_cmd_hdr *)in + 1), out);
    case IB_USER_VERBS_CMD_QUERY_QP: return query_qp(context, in, out);
    case IB_USER_VERBS_CMD_DESTROY_QP: return destroy_qp(context, in, out);
    default: return EOPNOTSUPP;
    }
}
