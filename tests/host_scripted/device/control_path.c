// Making, changing and destroying objects, and the functions that a test steers the device with.
#include "device.h"

struct knobs knobs;
struct object *objects;
struct ibv_device device = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "scripted0"};
static struct ibv_gid_entry gids[GIDS];
static char complaint[256];
static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

void complain(const char *call, const char *rule)
{
	if (!complaint[0])
		snprintf(complaint, sizeof complaint, "%s requires %s", call, rule);
}

int enter(const char *call)
{
	if (pthread_mutex_lock(&lock) == 0)
		return 1;
	return complain(call, "that no batch or poll is open"), 0;
}

void leave(int *entered)
{
	if (*entered)
		pthread_mutex_unlock(&lock);
}

// The script.

void script_reset(void)
{
#define DEFAULT(name, value) .name = value,
	knobs = (struct knobs){KNOBS(DEFAULT)};
	objects = NULL;
	complaint[0] = device.dev_path[0] = 0;
	memset(gids, 0, sizeof gids);
	gids[0].gid = (union ibv_gid){.raw = {0xfe, 0x80, [15] = 1}};
}

int64_t *script_knob(const char *wanted)
{
#define FIND(name, value) if (!strcmp(wanted, #name)) return &knobs.name;
	KNOBS(FIND)
	return NULL;
}

void script_gid(int index, const union ibv_gid *gid, uint32_t type)
{
	gids[index] = (struct ibv_gid_entry){.gid = *gid, .gid_index = index, .port_num = 1, .gid_type = type};
}

void script_folder(const char *path) { snprintf(device.dev_path, sizeof device.dev_path, "%s", path); }
const char *script_complaint(void) { LOCKED; return complaint; }
const struct ibv_qp_attr *script_attributes(struct qp *qp) { return &qp->attributes; }
const struct ibv_ah_attr *script_route(struct ah *ah) { return &ah->route; }
bool script_under_valgrind(void) { return RUNNING_ON_VALGRIND; }

// Touches both ends of all memory that is still registered.
void script_touch_regions(void)
{
	EACH(struct mr, mr, REGION) {
		volatile char *bytes = mr->base.addr;
		if (!mr->on_device && (mr->access & IBV_ACCESS_LOCAL_WRITE))
			bytes[0] = bytes[0], bytes[mr->base.length - 1] = bytes[mr->base.length - 1];
	}
}

// The life of an object.

void *make(enum kind kind, size_t size, void *a, void *b, void *c, void *d)
{
	if (strikes(&knobs.create_countdown))
		return errno = ENOSPC, NULL;
	struct object *object = malloc(sizeof *object);
	*object = (struct object){objects, kind, calloc(1, size), {a, b, c, d}};
	objects = object;
	knobs.objects++;
	return object->self;
}

#define MAKE(type, name, kind, ...) \
	type *name = make(kind, sizeof *name, __VA_ARGS__); \
	if (!name) \
		return NULL
#define ONLY(parent) parent, NULL, NULL, NULL

// Takes `self` off the list, for the caller to free. An object whose destroy failed once always fails.
int unlist(void *self, void *known_as)
{
	struct object **link = &objects;
	for (struct object *child = objects; child; child = child->next)
		for (int i = 0; i < 4; i++)
			if (!REQUIRE(child->parents[i] != known_as))
				return EBUSY;
	while (*link && (*link)->self != self)
		link = &(*link)->next;
	struct object *object = *link;
	if (!REQUIRE(object) || (object->stuck |= strikes(&knobs.destroy_countdown)))
		return EIO;
	*link = object->next;
	knobs.objects--;
	return free(object), 0;
}

#define UNLIST(self) \
	if (unlist(self, self)) \
		return EIO

// Memory.

static uint32_t last_key;

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	LOCKED;
	MAKE(struct ibv_pd, pd, DOMAIN, ONLY(context));
	return pd->context = context, pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd) { LOCKED; UNLIST(pd); return free(pd), 0; }

static struct ibv_mr *new_region(struct ibv_pd *pd, uint64_t address, size_t length, unsigned access, bool on_device)
{
	LOCKED;
	REQUIRE(!(access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) || (access & IBV_ACCESS_LOCAL_WRITE));
	REQUIRE(knobs.windows || !(access & IBV_ACCESS_MW_BIND));
	REQUIRE(knobs.on_demand || !(access & IBV_ACCESS_ON_DEMAND));
	MAKE(struct mr, mr, REGION, ONLY(pd));
	last_key += 256;
	*mr = (struct mr){{pd->context, pd, (void *)address, length, 0, last_key, last_key + 1}, access, on_device};
	knobs.last_access = access;
	return &mr->base;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	REQUIRE(iova == (uintptr_t)address);
	return new_region(pd, iova, length, access, false);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	REQUIRE(offset % 4096 == iova % 4096 && !(access & IBV_ACCESS_MW_BIND));
	return knobs.dma_buf ? new_region(pd, iova, length, access, true) : (errno = EOPNOTSUPP, NULL);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	LOCKED;
	REQUIRE(!in_use(mr->lkey, NULL));
	UNLIST(mr);
	return free(mr), 0;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	LOCKED;
	MAKE(struct ibv_mw, mw, WINDOW, ONLY(pd));
	*mw = (struct ibv_mw){.context = pd->context, .pd = pd, .rkey = knobs.window_key ?: (last_key += 256), .type = type};
	return mw;
}

static int dealloc_mw(struct ibv_mw *mw)
{
	LOCKED;
	REQUIRE(!is_being_bound(mw));
	UNLIST(mw);
	return free(mw), 0;
}

// Completion queues.

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	LOCKED;
	MAKE(struct ibv_comp_channel, channel, CHANNEL, ONLY(context));
	*channel = (struct ibv_comp_channel){context, eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC)};
	return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	LOCKED;
	UNLIST(channel);
	return close(channel->fd), free(channel), 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *user, struct ibv_comp_channel *channel, int vector)
{
	LOCKED;
	MAKE(struct cq, cq, QUEUE, context, channel, NULL, NULL);
	cq->plain = (struct ibv_cq){.context = context, .channel = channel, .cq_context = user, .cqe = size};
	return &cq->plain;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *wanted)
{
	if (knobs.stamps_hide_lid && (wanted->wc_flags & (IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL)))
		return errno = EOPNOTSUPP, NULL;
	struct ibv_cq_ex *ex = (void *)ibv_create_cq(context, wanted->cqe, wanted->cq_context, wanted->channel, 0);
	if (ex)
		install_extended_poll(ex, wanted->wc_flags);
	return ex;
}

int ibv_resize_cq(struct ibv_cq *cq, int size)
{
	LOCKED;
	if (strikes(&knobs.create_countdown))
		return ENOSPC;
	return REQUIRE(size >= ((struct cq *)cq)->entries.length) ? (cq->cqe = size, 0) : -EINVAL;
}

int ibv_destroy_cq(struct ibv_cq *base)
{
	LOCKED;
	struct cq *cq = (struct cq *)base;
	REQUIRE(cq->unacknowledged == 0);
	UNLIST(cq);
	if (cq->fired)
		eventfd_read(base->channel->fd, &(eventfd_t){0});
	return discard(&cq->entries), free(cq), 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **queue, void **user)
{
	LOCKED;
	EACH(struct cq, cq, QUEUE)
		if (cq->plain.channel == channel && cq->fired) {
			cq->fired = false, cq->unacknowledged++;
			*queue = &cq->plain, *user = cq->plain.cq_context;
			return eventfd_read(channel->fd, &(eventfd_t){0});
		}
	return errno = EAGAIN, -1;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) { LOCKED; ((struct cq *)cq)->unacknowledged -= count; }

// Queue pairs.

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
	static uint32_t number = 16;
	LOCKED;
	if (wanted->cap.max_inline_data > knobs.most_inline && !knobs.clamps_inline)
		return errno = EINVAL, NULL;
	if (wanted->cap.max_inline_data > knobs.most_inline)
		wanted->cap.max_inline_data = knobs.most_inline;
	REQUIRE(wanted->cap.max_send_sge <= knobs.segments && wanted->cap.max_recv_sge <= knobs.segments);
	MAKE(struct qp, qp, PAIR, pd, wanted->send_cq, wanted->recv_cq, wanted->srq);
	knobs.newest_pair = (intptr_t)qp;
	qp->cap = wanted->cap;
	qp->ex.qp_base = (struct ibv_qp){
		.context = pd->context, .qp_context = wanted->qp_context, .pd = pd, .send_cq = wanted->send_cq,
		.recv_cq = wanted->recv_cq, .srq = wanted->srq, .qp_num = number++, .qp_type = wanted->qp_type,
	};
	return &qp->ex.qp_base;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *wanted)
{
	uint64_t allowed = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	if (wanted->qp_type == IBV_QPT_UC)
		allowed |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	REQUIRE(wanted->qp_type == IBV_QPT_RC || !(wanted->send_ops_flags & ~allowed));
	REQUIRE(knobs.windows || !(wanted->send_ops_flags & IBV_QP_EX_WITH_BIND_MW));
	struct qp *qp = (struct qp *)ibv_create_qp(wanted->pd, (struct ibv_qp_init_attr *)wanted);
	if (qp)
		qp->extended = true, install_batches(&qp->ex, wanted->send_ops_flags);
	return (struct ibv_qp *)qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return ((struct qp *)qp)->extended ? (void *)qp : NULL; }

// The attributes that ibv_modify_qp(3) requires for a step.
int required(enum ibv_qp_type type, enum ibv_qp_state to)
{
	bool datagram = type == IBV_QPT_UD, reliable = type == IBV_QPT_RC;
	switch (to) {
	case IBV_QPS_INIT:
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		return (datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
		       (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	case IBV_QPS_RTS:
		return IBV_QP_SQ_PSN |
		       (reliable ? IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT : 0);
	default:
		return 0;
	}
}

static void check_route(struct ibv_ah_attr *route)
{
	REQUIRE(route->port_num == 1);
	REQUIRE(route->is_global || (knobs.link_layer == IBV_LINK_LAYER_INFINIBAND && !knobs.needs_grh));
}

int ibv_modify_qp(struct ibv_qp *base, struct ibv_qp_attr *to, int mask)
{
	LOCKED;
	struct qp *qp = (struct qp *)base;
	int optional = to->qp_state == IBV_QPS_RTR && base->qp_type != IBV_QPT_UD ? IBV_QP_ACCESS_FLAGS : 0;
	if (!REQUIRE((mask & ~optional) == (IBV_QP_STATE | required(base->qp_type, to->qp_state))))
		return EINVAL;
	if (to->qp_state == IBV_QPS_ERR)
		return knobs.refuses_stop ? EIO : (stop(qp), 0);
	bool stays_initialised = to->qp_state == IBV_QPS_INIT && base->state == IBV_QPS_INIT;
	if (!REQUIRE(to->qp_state == base->state + 1 || stays_initialised) || strikes(&knobs.create_countdown))
		return ENOSPC;
	base->state = to->qp_state;
#define TAKE(flag, field) if (mask & IBV_QP_##flag) qp->attributes.field = to->field
	TAKE(PKEY_INDEX, pkey_index); TAKE(PORT, port_num); TAKE(QKEY, qkey); TAKE(ACCESS_FLAGS, qp_access_flags);
	TAKE(AV, ah_attr); TAKE(PATH_MTU, path_mtu); TAKE(DEST_QPN, dest_qp_num); TAKE(RQ_PSN, rq_psn);
	TAKE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic); TAKE(MIN_RNR_TIMER, min_rnr_timer); TAKE(SQ_PSN, sq_psn);
	TAKE(MAX_QP_RD_ATOMIC, max_rd_atomic); TAKE(RETRY_CNT, retry_cnt); TAKE(RNR_RETRY, rnr_retry);
	TAKE(TIMEOUT, timeout);
	if (mask & IBV_QP_AV)
		check_route(&to->ah_attr);
	return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask, struct ibv_qp_init_attr *created)
{
	LOCKED;
	return attributes->qp_state = qp->state, 0;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *group, uint16_t lid)
{
	LOCKED;
	return strikes(&knobs.create_countdown) ? ENOSPC : (((struct qp *)qp)->groups++, 0);
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *group, uint16_t lid)
{
	LOCKED;
	return strikes(&knobs.destroy_countdown) ? EIO : (((struct qp *)qp)->groups--, 0);
}

int ibv_destroy_qp(struct ibv_qp *base)
{
	LOCKED;
	struct qp *qp = (struct qp *)base;
	REQUIRE(qp->unacknowledged == 0);
	if (qp->groups)
		return EBUSY;
	UNLIST(qp);
	if (qp->last_receive_reached)
		eventfd_read(base->context->async_fd, &(eventfd_t){0});
	return purge(qp), discard(&qp->sends), discard(&qp->receives), free(qp), 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted)
{
	LOCKED;
	MAKE(struct srq, srq, SHARED, ONLY(pd));
	srq->base = (struct ibv_srq){.context = pd->context, .srq_context = wanted->srq_context, .pd = pd};
	srq->depth = wanted->attr.max_wr;
	return &srq->base;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	LOCKED;
	UNLIST(srq);
	return discard(&((struct srq *)srq)->receives), free(srq), 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *route)
{
	LOCKED;
	check_route(route);
	MAKE(struct ah, ah, ADDRESS, ONLY(pd));
	*ah = (struct ah){{pd->context, pd}, *route};
	return &ah->base;
}

// No sender can be answered.
int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *completion, struct ibv_grh *header,
			struct ibv_ah_attr *route)
{
	return -1;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	LOCKED;
	REQUIRE(!in_use(0, ah));
	UNLIST(ah);
	return free(ah), 0;
}

// The device and its port.

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
	*attributes = (struct ibv_device_attr){
		.fw_ver = "1.0", .vendor_id = knobs.vendor, .max_mr_size = ~0ul, .max_qp = 1024, .max_qp_wr = 1024,
		.max_sge = knobs.segments, .max_sge_rd = knobs.read_segments, .max_cqe = 4096, .max_mr = 1024,
		.max_qp_rd_atom = knobs.incoming_reads, .max_qp_init_rd_atom = knobs.outgoing_reads,
		.atomic_cap = knobs.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
		.max_srq = 16, .max_srq_wr = 1024, .max_mcast_grp = 16, .phys_port_cnt = 1,
		.device_cap_flags = knobs.windows ? IBV_DEVICE_MEM_WINDOW_TYPE_2B : 0,
	};
	return 0;
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attributes, size_t size)
{
	memset(attributes, 0, size);
	attributes->completion_timestamp_mask = knobs.timestamps ? ~0ul : 0;
	attributes->odp_caps.general_caps = knobs.on_demand ? IBV_ODP_SUPPORT : 0;
	return ibv_query_device(context, &attributes->orig_attr);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes, size_t size)
{
	*attributes = (struct ibv_port_attr){
		.state = IBV_PORT_ACTIVE, .max_mtu = IBV_MTU_4096, .active_mtu = knobs.mtu, .gid_tbl_len = GIDS,
		.max_msg_sz = knobs.longest, .pkey_tbl_len = 2, .lid = knobs.lid, .sm_lid = 1, .phys_state = 5,
		.link_layer = knobs.link_layer, .flags = knobs.needs_grh ? IBV_QPF_GRH_REQUIRED : 0,
	};
	return REQUIRE(port == 1) ? 0 : EINVAL;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
		      uint32_t flags, size_t size)
{
	if (index >= GIDS)
		return EINVAL;
	*entry = gids[index];
	return entry->gid.global.interface_id ? 0 : ENODATA;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
	return *key = htobe16(index ? knobs.pkey1 : knobs.pkey0), 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	LOCKED;
	MAKE(struct verbs_context, all, CONTEXT, ONLY(NULL));
	*all = (struct verbs_context){
		.sz = sizeof *all, .query_port = query_port,
		.context = {.device = device, .cmd_fd = -1, .async_fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC),
			    .num_comp_vectors = 1, .abi_compat = __VERBS_ABI_IS_EXTENDED},
	};
	if (knobs.extended)
		all->query_device_ex = query_device_ex, all->create_cq_ex = create_cq_ex, all->create_qp_ex = create_qp_ex;
	if (knobs.windows)
		all->context.ops.alloc_mw = alloc_mw, all->context.ops.dealloc_mw = dealloc_mw;
	install_data_path(&all->context.ops);
	return &all->context;
}

int ibv_close_device(struct ibv_context *context)
{
	LOCKED;
	if (unlist(verbs_get_ctx(context), context))
		return errno = EIO, -1;
	return close(context->async_fd), free(verbs_get_ctx(context)), 0;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	if (strikes(&knobs.create_countdown))
		return errno = ENOSPC, NULL;
	struct ibv_device **list = calloc(2, sizeof *list);
	return list[0] = &device, *count = 1, list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
int ibv_get_device_index(struct ibv_device *device) { return 0; }
__be64 ibv_get_device_guid(struct ibv_device *device) { return 1; }
