// Posting, carrying out and polling. Memory is touched as late as an adapter may touch it.
#include "device.h"

#define QP(pointer) ((struct qp *)(pointer))
#define CQ(pointer) ((struct cq *)(pointer))

static void push(struct list *list, struct work *work)
{
	work->next = NULL;
	*(list->first ? &list->last->next : &list->first) = work;
	list->last = work;
	list->length++;
}

static struct work *pop(struct list *list)
{
	struct work *work = list->first;
	if (work)
		list->first = work->next, list->length--;
	return work;
}

void discard(struct list *list)
{
	while (list->first)
		free(pop(list));
}

static bool fills(struct work *work)
{
	uint32_t opcode = work->request.opcode;
	return work->receive || opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static struct mr *region(struct ibv_sge *segment)
{
	EACH(struct mr, mr, REGION)
		if (mr->base.lkey == segment->lkey && segment->addr >= (uintptr_t)mr->base.addr &&
		    segment->addr + segment->length <= (uintptr_t)mr->base.addr + mr->base.length)
			return mr;
	return NULL;
}

// Moves the first `length` bytes between the request's data and its segments.
static void copy(struct work *work, uint32_t length, bool by_processor)
{
	uint8_t *data = work->request.data;
	length = length < LONGEST_DATA ? length : LONGEST_DATA;
	for (struct ibv_sge *segment = work->list; segment < work->list + work->count; segment++) {
		uint32_t size = segment->length < length ? segment->length : length;
		struct mr *mr = region(segment);
		if (!REQUIRE(mr) || !REQUIRE(!(mr->on_device && by_processor)))
			return;
		if (!mr->on_device && !fills(work))
			memcpy(data, (void *)segment->addr, size);
		else if (!mr->on_device && REQUIRE(mr->access & IBV_ACCESS_LOCAL_WRITE))
			memcpy((void *)segment->addr, data, size);
		data += size, length -= size;
	}
}

static bool names(struct list *list, uint32_t local_key, struct ibv_ah *address)
{
	for (struct work *work = list->first; work; work = work->next) {
		if (address && work->address == address)
			return true;
		for (int i = 0; i < work->count; i++)
			if (!address && work->list[i].lkey == local_key)
				return true;
	}
	return false;
}

bool in_use(uint32_t local_key, struct ibv_ah *address)
{
	bool used = false;
	EACH(struct qp, qp, PAIR)
		used |= names(&qp->sends, local_key, address) || names(&qp->receives, local_key, address);
	EACH(struct srq, srq, SHARED)
		used |= names(&srq->receives, local_key, address);
	EACH(struct cq, cq, QUEUE)
		used |= names(&cq->entries, local_key, address);
	return used;
}

bool is_being_bound(struct ibv_mw *window)
{
	EACH(struct qp, qp, PAIR)
		for (struct work *work = qp->sends.first; work; work = work->next)
			if (work->window == window && qp->ex.qp_base.state != IBV_QPS_ERR)
				return true;
	return false;
}

// Completing.

static void report(struct qp *qp, struct work *work, uint32_t status)
{
	struct cq *cq = CQ(work->receive ? qp->ex.qp_base.recv_cq : qp->ex.qp_base.send_cq);
	work->completion.wr_id = work->id;
	work->completion.status = status;
	work->completion.qp_num = qp->ex.qp_base.qp_num;
	work->pair = qp;
	work->timestamp = ++knobs.clock;
	if (status != IBV_WC_SUCCESS) {
		VALGRIND_MAKE_MEM_UNDEFINED(&work->completion.opcode, sizeof work->completion.opcode);
		VALGRIND_MAKE_MEM_UNDEFINED(&work->completion.byte_len, sizeof work->completion.byte_len);
		VALGRIND_MAKE_MEM_UNDEFINED(&work->completion.wc_flags, sizeof work->completion.wc_flags);
	}
	push(&cq->entries, work);
	REQUIRE(cq->entries.length <= cq->plain.cqe);
	if (cq->armed && !cq->fired)
		cq->fired = true, eventfd_write(cq->plain.channel->fd, 1);
	cq->armed = false;
}

// As on mlx5, short data rides in the completion and is copied by the poll.
static void place(struct work *work, uint32_t length, bool completes)
{
	if (completes && length <= SCATTERED)
		work->scatter = length;
	else
		copy(work, length, false);
}

static void finish_send(struct qp *qp, struct work *work, uint32_t status)
{
	qp->silent++;
	if (status == IBV_WC_SUCCESS && !(work->request.flags & IBV_SEND_SIGNALED))
		return free(work);
	work->frees = qp->silent;
	qp->silent = 0;
	report(qp, work, status);
}

static void flush_if_stopped(struct qp *qp)
{
	if (qp->ex.qp_base.state != IBV_QPS_ERR || knobs.slow_flush)
		return;
	while (qp->sends.first)
		finish_send(qp, pop(&qp->sends), IBV_WC_WR_FLUSH_ERR);
	while (qp->receives.first)
		report(qp, pop(&qp->receives), IBV_WC_WR_FLUSH_ERR);
}

void stop(struct qp *qp)
{
	if (qp->ex.qp_base.state != IBV_QPS_ERR && qp->ex.qp_base.srq)
		qp->last_receive_reached = true, eventfd_write(qp->ex.qp_base.context->async_fd, 1);
	qp->ex.qp_base.state = IBV_QPS_ERR;
	flush_if_stopped(qp);
}

void flush_shared_receive(struct qp *qp)
{
	struct work *work = pop(&((struct srq *)qp->ex.qp_base.srq)->receives);
	if (work)
		report(qp, work, IBV_WC_WR_FLUSH_ERR);
}

// Carries out the oldest request, which reads as bytes of `fill`. Returns its status, or -1 if there is none.
int64_t script_execute(struct qp *qp, uint32_t status, uint8_t fill, struct request *seen)
{
	LOCKED;
	struct work *work = pop(&qp->sends);
	if (!work)
		return -1;
	if (qp->ex.qp_base.state == IBV_QPS_ERR)
		status = IBV_WC_WR_FLUSH_ERR;
	// A request that fails may have moved its data all the same.
	if (fills(work)) {
		memset(work->request.data, fill, LONGEST_DATA);
		place(work, work->request.length, !status && (work->request.flags & IBV_SEND_SIGNALED));
	} else {
		copy(work, work->request.length, false);
	}
	*seen = work->request;
	finish_send(qp, work, status);
	if (status)
		stop(qp);
	return status;
}

// Ends the oldest receive with `length` bytes of `fill`, and reports `claimed` bytes.
int64_t script_deliver(struct qp *qp, uint32_t status, uint8_t fill, uint32_t length, uint32_t claimed)
{
	LOCKED;
	struct srq *srq = (struct srq *)qp->ex.qp_base.srq;
	bool stopped = qp->ex.qp_base.state == IBV_QPS_ERR;
	struct work *work = srq && stopped ? NULL : pop(srq ? &srq->receives : &qp->receives);
	if (!work)
		return -1;
	status = stopped ? IBV_WC_WR_FLUSH_ERR : length > work->request.length ? IBV_WC_LOC_LEN_ERR : status;
	memset(work->request.data, fill, LONGEST_DATA);
	if (knobs.receive_bytes && REQUIRE(length <= LONGEST_DATA))
		memcpy(work->request.data, (void *)knobs.receive_bytes, length);
	place(work, length, !status);
	work->completion = (struct ibv_wc){
		.opcode = knobs.receive_opcode, .wc_flags = knobs.receive_flags, .imm_data = knobs.receive_word,
		.byte_len = claimed, .src_qp = 77, .slid = 9,
	};
	report(qp, work, status);
	if (status)
		stop(qp);
	return status;
}

void purge(struct qp *qp)
{
	EACH(struct cq, cq, QUEUE) {
		struct list kept = {0};
		for (struct work *work; (work = pop(&cq->entries));) {
			if (work->pair == qp && work->receive && qp->ex.qp_base.srq)
				((struct srq *)qp->ex.qp_base.srq)->used--;
			if (work->pair != qp)
				push(&kept, work);
			else if (knobs.keeps_completions)
				work->pair = NULL, work->count = 0, work->address = NULL, push(&kept, work);
			else
				free(work);
		}
		cq->entries = kept;
	}
}

// Polling.

static struct work *take(struct cq *cq)
{
	struct work *work = pop(&cq->entries);
	if (!work || !work->pair)
		return work;
	if (work->scatter)
		copy(work, work->scatter, true);
	struct srq *srq = (struct srq *)work->pair->ex.qp_base.srq;
	if (!work->receive)
		work->pair->send_slots -= work->frees;
	else
		--*(srq ? &srq->used : &work->pair->receive_slots);
	return work;
}

static int take_many(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
	LOCKED;
	if (strikes(&knobs.poll_countdown))
		return -2;
	int count = 0;
	for (struct work *work; count < room && (work = take(CQ(cq))); free(work))
		completions[count++] = work->completion;
	return count;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
	reach(BEFORE_POLL);
	int count = take_many(cq, room, completions);
	reach(AFTER_POLL);
	return count;
}

static int notify(struct ibv_cq *cq, int solicited)
{
	LOCKED;
	CQ(cq)->armed = REQUIRE(cq->channel);
	return 0;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attributes)
{
	int entered = enter(__func__), error = strikes(&knobs.poll_countdown) ? -2 : ENOENT;
	if (error != ENOENT || !(CQ(ex)->current = take(CQ(ex))))
		return leave(&entered), error;
	ex->wr_id = CQ(ex)->current->id;
	ex->status = CQ(ex)->current->completion.status;
	return 0;
}

static void end_poll(struct ibv_cq_ex *ex)
{
	free(CQ(ex)->current);
	leave(&(int){1});
}

// A completion with an error has only its id, status, vendor error and queue pair number.
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *ex)
{
	REQUIRE(ex->status == IBV_WC_SUCCESS);
	return CQ(ex)->current->completion.opcode;
}

#define READER(name, type, field) static type name(struct ibv_cq_ex *ex) { return CQ(ex)->current->field; }
READER(read_vendor_err, uint32_t, completion.vendor_err)
READER(read_wc_flags, unsigned, completion.wc_flags)
READER(read_byte_len, uint32_t, completion.byte_len)
READER(read_imm_data, __be32, completion.imm_data)
READER(read_qp_num, uint32_t, completion.qp_num)
READER(read_src_qp, uint32_t, completion.src_qp)
READER(read_slid, uint32_t, completion.slid)
READER(read_sl, uint8_t, completion.sl)
READER(read_dlid_path_bits, uint8_t, completion.dlid_path_bits)
READER(read_completion_ts, uint64_t, timestamp)

// An entry point that was not asked for stays null.
#define OFFER(wanted, flag, name) ex->name = wanted & flag ? name : NULL

void install_extended_poll(struct ibv_cq_ex *ex, uint64_t fields)
{
	ex->start_poll = start_poll, ex->end_poll = end_poll;
	ex->read_opcode = read_opcode, ex->read_vendor_err = read_vendor_err, ex->read_wc_flags = read_wc_flags;
	OFFER(fields, IBV_WC_EX_WITH_BYTE_LEN, read_byte_len);
	OFFER(fields, IBV_WC_EX_WITH_IMM, read_imm_data);
	OFFER(fields, IBV_WC_EX_WITH_QP_NUM, read_qp_num);
	OFFER(fields, IBV_WC_EX_WITH_SRC_QP, read_src_qp);
	OFFER(fields, IBV_WC_EX_WITH_SLID, read_slid);
	OFFER(fields, IBV_WC_EX_WITH_SL, read_sl);
	OFFER(fields, IBV_WC_EX_WITH_DLID_PATH_BITS, read_dlid_path_bits);
	OFFER(fields, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, read_completion_ts);
}

// Posting.

static struct work *new_work(uint64_t id, struct request request)
{
	struct work *work = calloc(1, sizeof *work);
	work->id = id, work->request = request;
	return work;
}

static void add_segment(struct work *work, struct ibv_sge segment)
{
	// Mellanox adapters read 0 as 2 GiB, and the top bit as the mark of inline data.
	if (REQUIRE(segment.length > 0 && segment.length < 1u << 31) && REQUIRE(work->count < MOST_SEGMENTS))
		work->list[work->count++] = segment, work->request.length += segment.length;
	REQUIRE(region(&segment));
}

static void add_inline(struct qp *qp, struct work *work, void *data, size_t length)
{
	if (REQUIRE(work->request.length + length <= qp->cap.max_inline_data))
		memcpy(work->request.data + work->request.length, data, length), work->request.length += length;
}

static void accept_send(struct qp *qp, struct work *work)
{
	enum ibv_qp_type type = qp->ex.qp_base.qp_type;
	REQUIRE(qp->ex.qp_base.state >= IBV_QPS_RTS);
	REQUIRE(++qp->send_slots <= qp->cap.max_send_wr);
	REQUIRE(work->count <= (int)qp->cap.max_send_sge);
	REQUIRE(type == IBV_QPT_RC || !(work->request.flags & IBV_SEND_FENCE));
	REQUIRE(type != IBV_QPT_UD || (work->address && (work->request.flags & IBV_SEND_SIGNALED)));
	knobs.posted++;
	push(&qp->sends, work);
	flush_if_stopped(qp);
}

// Whether a chain ends at `request`, by the script. It sets what the post returns.
static bool refuses(void *request, void *bad, int *code)
{
	static struct ibv_send_wr stranger;
	if (!strikes(&knobs.post_countdown))
		return false;
	*code = knobs.post_code;
	if (knobs.post_manner == NAMES_IT || knobs.post_manner == NAMES_A_STRANGER)
		*(void **)bad = knobs.post_manner == NAMES_IT ? request : &stranger;
	return knobs.post_manner == NAMES_IT || knobs.post_manner == SAYS_NOTHING;
}

static int post_send(struct ibv_qp *base, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	LOCKED;
	int code = 0;
	for (knobs.chains++; wr && !refuses(wr, bad, &code); wr = wr->next) {
		struct work *work = new_work(wr->wr_id, (struct request){.opcode = wr->opcode, .flags = wr->send_flags});
		struct request *request = &work->request;
		if (base->qp_type == IBV_QPT_UD)
			work->address = wr->wr.ud.ah;
		else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			request->remote_address = wr->wr.atomic.remote_addr, request->remote_key = wr->wr.atomic.rkey;
		else if (wr->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM || wr->opcode == IBV_WR_RDMA_READ)
			request->remote_address = wr->wr.rdma.remote_addr, request->remote_key = wr->wr.rdma.rkey;
		if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM || wr->opcode == IBV_WR_SEND_WITH_IMM)
			request->word = be32toh(wr->imm_data);
		if (wr->opcode == IBV_WR_BIND_MW)
			work->window = wr->bind_mw.mw;
		REQUIRE(knobs.windows || (wr->opcode != IBV_WR_BIND_MW && wr->opcode != IBV_WR_LOCAL_INV));
		for (int i = 0; i < wr->num_sge; i++)
			if (wr->send_flags & IBV_SEND_INLINE)
				add_inline(QP(base), work, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
			else
				add_segment(work, wr->sg_list[i]);
		accept_send(QP(base), work);
	}
	return code;
}

static struct work *new_receive(struct ibv_recv_wr *wr)
{
	struct work *work = new_work(wr->wr_id, (struct request){0});
	work->receive = true;
	for (int i = 0; i < wr->num_sge; i++)
		add_segment(work, wr->sg_list[i]);
	return work;
}

static int post_recv(struct ibv_qp *base, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	LOCKED;
	int code = 0;
	for (struct qp *qp = QP(base); wr && !refuses(wr, bad, &code); wr = wr->next) {
		REQUIRE(!base->srq && base->state != IBV_QPS_RESET && wr->num_sge <= (int)qp->cap.max_recv_sge);
		REQUIRE(++qp->receive_slots <= qp->cap.max_recv_wr);
		push(&qp->receives, new_receive(wr));
		flush_if_stopped(qp);
	}
	return code;
}

static int post_srq_recv(struct ibv_srq *base, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	LOCKED;
	int code = 0;
	for (struct srq *srq = (struct srq *)base; wr && !refuses(wr, bad, &code); wr = wr->next) {
		REQUIRE(++srq->used <= srq->depth);
		push(&srq->receives, new_receive(wr));
	}
	return code;
}

void install_data_path(struct ibv_context_ops *ops)
{
	ops->post_send = post_send, ops->post_recv = post_recv, ops->post_srq_recv = post_srq_recv;
	ops->poll_cq = poll_cq, ops->req_notify_cq = notify;
}

static void wr_start(struct ibv_qp_ex *ex) { enter(__func__), knobs.batches++; }

static int wr_complete(struct ibv_qp_ex *ex)
{
	bool failed = false;
	for (long i = 0; i < QP(ex)->staged.length; i++)
		failed |= strikes(&knobs.post_countdown);
	if (failed && knobs.post_manner != POSTS_ALL)
		discard(&QP(ex)->staged);
	while (QP(ex)->staged.first)
		accept_send(QP(ex), pop(&QP(ex)->staged));
	int code = failed ? knobs.post_code ?: EINVAL : 0;
	return leave(&(int){1}), code;
}

static void begin(struct ibv_qp_ex *ex, uint32_t opcode, uint32_t key, uint64_t address, __be32 word)
{
	push(&QP(ex)->staged, new_work(ex->wr_id, (struct request){address, opcode, ex->wr_flags, key, be32toh(word)}));
}

#define BUILDER(name, ...) static void name(struct ibv_qp_ex *ex, ##__VA_ARGS__)
#define REMOTE uint32_t key, uint64_t address
BUILDER(wr_send) { begin(ex, IBV_WR_SEND, 0, 0, 0); }
BUILDER(wr_send_imm, __be32 word) { begin(ex, IBV_WR_SEND_WITH_IMM, 0, 0, word); }
BUILDER(wr_rdma_write, REMOTE) { begin(ex, IBV_WR_RDMA_WRITE, key, address, 0); }
BUILDER(wr_rdma_write_imm, REMOTE, __be32 word) { begin(ex, IBV_WR_RDMA_WRITE_WITH_IMM, key, address, word); }
BUILDER(wr_rdma_read, REMOTE) { begin(ex, IBV_WR_RDMA_READ, key, address, 0); }
BUILDER(wr_atomic_fetch_add, REMOTE, uint64_t add) { begin(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, key, address, 0); }
BUILDER(wr_set_sge, REMOTE, uint32_t length) { add_segment(QP(ex)->staged.last, (struct ibv_sge){address, length, key}); }
BUILDER(wr_set_inline_data, void *data, size_t length) { add_inline(QP(ex), QP(ex)->staged.last, data, length); }
BUILDER(wr_set_ud_addr, struct ibv_ah *ah, uint32_t number, uint32_t key) { QP(ex)->staged.last->address = ah; }

// There is no compare-and-swap here, so that request has to find the other way.
void install_batches(struct ibv_qp_ex *ex, uint64_t operations)
{
	ex->wr_start = wr_start, ex->wr_complete = wr_complete;
	ex->wr_set_sge = knobs.sets_segments ? wr_set_sge : NULL;
	ex->wr_set_inline_data = wr_set_inline_data, ex->wr_set_ud_addr = wr_set_ud_addr;
	OFFER(operations, IBV_QP_EX_WITH_SEND, wr_send);
	OFFER(operations, IBV_QP_EX_WITH_SEND_WITH_IMM, wr_send_imm);
	OFFER(operations, IBV_QP_EX_WITH_RDMA_WRITE, wr_rdma_write);
	OFFER(operations, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, wr_rdma_write_imm);
	OFFER(operations, IBV_QP_EX_WITH_RDMA_READ, wr_rdma_read);
	OFFER(operations, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, wr_atomic_fetch_add);
}
