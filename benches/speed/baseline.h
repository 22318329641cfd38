// What the two C loops share: one RC queue pair connected to itself on the first device, for 2-byte writes
// with 128 in flight.
#pragma once

#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEPTH = 128, POLLED_AT_ONCE = 16, TARGET_OFFSET = 4096 };

#define CHECK(ok) ((ok) ? (void)0 : (perror(#ok), exit(1)))

// The arguments: how many requests, how often one is signalled, and how many share a doorbell.
struct shape { uint64_t total, signal_every, list; };

static struct shape read_shape(char **argv)
{
	const uint64_t total = atol(argv[1]), signal_every = atol(argv[2]), list = atol(argv[3]);
	CHECK(list && signal_every && signal_every + list <= DEPTH + 1 && total % signal_every == 0 && total % list == 0);
	return (struct shape){total, signal_every, list};
}

static void connect_to_self(struct ibv_qp *qp)
{
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(qp->context, 1, &port));
	int roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .path_mtu = port.active_mtu,
		.dest_qp_num = qp->qp_num, .min_rnr_timer = 12, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = {.dlid = port.lid, .port_num = 1, .is_global = roce, .grh = {.sgid_index = roce, .hop_limit = 1}},
	};
	CHECK(!ibv_query_gid(qp->context, 1, roce, &attr.ah_attr.grh.dgid));
	attr.qp_state = IBV_QPS_INIT;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

// Writes go from the start of `mr` to TARGET_OFFSET in it.
struct loopback { struct ibv_qp *qp; struct ibv_cq *cq; struct ibv_mr *mr; };

// A domain whose queue pairs the provider does not lock.
static struct ibv_pd *with_thread_domain(struct ibv_pd *pd)
{
	struct ibv_td *td = ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0});
	CHECK(td);
	struct ibv_pd *parent = ibv_alloc_parent_domain(pd->context, &(struct ibv_parent_domain_init_attr){pd, td});
	CHECK(parent);
	return parent;
}

// With `extended`, the queue pair has the ibv_wr_* calls. With `unlocked`, it has a thread domain.
// Inlined, it would cost the loops registers.
__attribute__((noinline)) static struct loopback open_loopback(int extended, int unlocked)
{
	static char memory[2 * TARGET_OFFSET] = "ok";
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && *devices);
	struct ibv_context *context = ibv_open_device(*devices);
	CHECK(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	CHECK(pd && cq);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp *qp = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {DEPTH, 1, 1, 1},
		.pd = unlocked ? with_thread_domain(pd) : pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE});
	CHECK(mr && qp);
	connect_to_self(qp);
	return (struct loopback){qp, cq, mr};
}
