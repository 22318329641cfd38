// Unreliable datagrams: who gets one, and the 40 bytes of header in front of it.
#include <netinet/ip.h>

#include "adapter.h"

// What surrounds the payload on the wire: the transport headers and the checksum, and for RoCE v2 also UDP.
enum { TRANSPORT_OVERHEAD = 12 + 8 + 4, UDP_OVERHEAD = 8, NEXT_HEADER_INFINIBAND = 0x1b };

struct packet {
    union {
        struct ibv_grh grh; // also an IPv6 header
        struct {
            char unused[20];
            struct iphdr ipv4;
        };
    };
    char payload[MTU];
};

static uint16_t ip_checksum(const struct iphdr *header)
{
    uint16_t words[sizeof *header / 2];
    memcpy(words, header, sizeof words);
    uint32_t sum = 0;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        sum += words[i];
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return ~sum;
}

// Returns false if the address names an empty slot of the sender's GID table.
static bool write_header(struct packet *packet, const struct adapter *sender,
                         const struct mlx5_wqe_av *address, size_t payload)
{
    unsigned gid_index = be32toh(address->grh_gid_fl) >> 20 & 0xff;
    uint32_t flow_label = be32toh(address->grh_gid_fl) & 0xfffff;
    const struct in6_addr *source = gid_entry(sender, gid_index);
    if (!source)
        return false;
    bool over_udp = is_roce_v2_entry(gid_index);
    size_t length = roundup(payload, 4) + TRANSPORT_OVERHEAD + (over_udp ? UDP_OVERHEAD : 0);

    if (over_udp && is_ipv4(source)) {
        packet->ipv4 = (struct iphdr){
            .version = 4,
            .ihl = sizeof packet->ipv4 / 4,
            .tos = address->tclass,
            .tot_len = htobe16(sizeof packet->ipv4 + length),
            .frag_off = htobe16(IP_DF),
            .ttl = address->hop_limit,
            .protocol = IPPROTO_UDP,
            .saddr = source->s6_addr32[3],
        };
        memcpy(&packet->ipv4.daddr, address->rgid + 12, sizeof packet->ipv4.daddr);
        packet->ipv4.check = ip_checksum(&packet->ipv4);
        return true;
    }
    packet->grh = (struct ibv_grh){
        .version_tclass_flow = htobe32(6 << 28 | address->tclass << 20 | flow_label),
        .paylen = htobe16(length),
        .next_hdr = over_udp ? IPPROTO_UDP : NEXT_HEADER_INFINIBAND,
        .hop_limit = address->hop_limit,
    };
    memcpy(&packet->grh.sgid, source, sizeof packet->grh.sgid);
    memcpy(&packet->grh.dgid, address->rgid, sizeof packet->grh.dgid);
    return true;
}

static bool takes_datagram(const struct qp *receiver, uint32_t qkey)
{
    return receiver->type == IBV_QPT_UD && is_receiving(receiver) && receiver->attr.qkey == qkey &&
           has_receive(receiver);
}

int send_datagram(struct qp *qp, const struct mlx5_wqe_av *address, const struct span *data,
                  struct mlx5_cqe64 *arrival)
{
    if (data->length > MTU)
        return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;

    struct destination destination = {
        .lid = be16toh(address->rlid),
        .has_gid = is_roce() || be32toh(address->grh_gid_fl) >> 30,
    };
    memcpy(&destination.gid, address->rgid, sizeof destination.gid);
    uint32_t qkey = be32toh(address->key.qkey.qkey);
    if (qkey >> 31) // stands for the sender's own key
        qkey = qp->attr.qkey;
    struct qp *receiver = find_qp(adapter_at(destination), be32toh(address->dqp_dct) & MASK_24);
    if (!receiver || !takes_datagram(receiver, qkey))
        return 0;

    struct packet packet = {0};
    if (destination.has_gid && !write_header(&packet, qp->object.context->adapter, address, data->length))
        return 0;
    struct span bytes;
    set_span(&bytes, packet.payload, sizeof packet.payload);
    copy_span(&bytes, data);
    set_span(&bytes, &packet, sizeof packet.grh + data->length);

    uint32_t service_level = is_roce() ? 0 : address->stat_rate_sl & 0xf;
    arrival->byte_cnt = htobe32(bytes.length);
    arrival->flags_rqpn |= htobe32(destination.has_gid << 28 | service_level << 24);
    deliver(receiver, arrival, &bytes);
    return 0;
}
