// The loop of write_baseline.c on a ConnectX, writing send entries and reading completions itself.
//
//   direct_baseline REQUESTS SIGNAL_EVERY POST_LIST
#include <immintrin.h>
#include <infiniband/mlx5dv.h>

#include "baseline.h"

int main(int argc, char **argv)
{
	CHECK(argc == 4);
	const struct shape shape = read_shape(argv);
	const uint64_t total = shape.total, signal_every = shape.signal_every, list = shape.list;
	const struct loopback loopback = open_loopback(0, 0);
	struct ibv_qp *qp = loopback.qp;
	const char *memory = loopback.mr->addr;

	struct mlx5dv_qp q = {0};
	struct mlx5dv_cq c = {0};
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &q}, .cq = {loopback.cq, &c}}, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	CHECK(c.cqe_size == 64 && q.bf.size);
	struct wqe { struct mlx5_wqe_ctrl_seg ctrl; struct mlx5_wqe_raddr_seg remote; struct mlx5_wqe_data_seg data; char rest[16]; };
	struct wqe *const ring = q.sq.buf, *wqe = ring;
	struct mlx5_cqe64 *const cqes = c.buf;
	const uint32_t mask = q.sq.wqe_cnt - 1, cq_size = c.cqe_cnt, qpn_ds = htobe32(qp->qp_num << 8 | 3);
	uint64_t *const ids = calloc(q.sq.wqe_cnt, sizeof *ids);
	// Read anew for each write, as a library must read its arguments.
	volatile struct { uint64_t from, to; uint32_t lkey, rkey, length; } arguments = {
		(uintptr_t)memory, (uintptr_t)memory + TARGET_OFFSET, loopback.mr->lkey, loopback.mr->rkey, 2};
	char *blue_flame = q.bf.reg;
	uint32_t polled = 0;

	for (uint64_t posted = 0, done = 0, until_signal = signal_every; done < total;) {
		while (posted < total && posted - done + list <= DEPTH) {
			for (uint64_t i = 0; i < list; i++) {
				wqe = &ring[posted & mask];
				wqe->ctrl.opmod_idx_opcode = htobe32((uint16_t)posted << 8 | MLX5_OPCODE_RDMA_WRITE);
				wqe->ctrl.qpn_ds = qpn_ds;
				wqe->ctrl.fm_ce_se = --until_signal ? 0 : (until_signal = signal_every, MLX5_WQE_CTRL_CQ_UPDATE);
				wqe->remote = (struct mlx5_wqe_raddr_seg){htobe64(arguments.to), htobe32(arguments.rkey)};
				mlx5dv_set_data_seg(&wqe->data, arguments.length, arguments.lkey, arguments.from);
				ids[posted & mask] = posted + 1, posted++;
			}
			__atomic_store_n(&q.dbrec[MLX5_SND_DBR], htobe32((uint16_t)posted), __ATOMIC_RELEASE);
			_mm_sfence();
			if (list == 1) // the whole entry by BlueFlame
#pragma GCC unroll 4
				for (int i = 0; i < 4; i++)
					((volatile __m128i *)blue_flame)[i] = ((__m128i *)wqe)[i];
			else // only a doorbell
				*(volatile uint64_t *)blue_flame = *(uint64_t *)wqe;
			_mm_sfence(); // flushes the write-combining buffer
			blue_flame = (char *)((uintptr_t)blue_flame ^ q.bf.size);
		}
		for (int room = POLLED_AT_ONCE; room--; polled++) {
			struct mlx5_cqe64 *cqe = &cqes[polled & (cq_size - 1)];
			uint8_t op_own = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);
			if ((op_own & 1) != !!(polled & cq_size) || op_own >> 4 == MLX5_CQE_INVALID)
				break;
			CHECK(op_own >> 4 == MLX5_CQE_REQ);
			done = ids[be16toh(cqe->wqe_counter) & mask];
		}
		__atomic_store_n(c.dbrec, htobe32(polled & 0xffffff), __ATOMIC_RELEASE);
	}
	CHECK(!memcmp(memory + TARGET_OFFSET, "ok", 2));
	return 0;
}
