// The two adapters and their addresses. make-sysfs shows the same ones to libibverbs.
#include "fabric.h"

// High enough not to be the index of one of the host's interfaces.
#define INTERFACE_INDEX(n) (1000000 + n)

#define ADAPTER(n)                                                                                     \
    {                                                                                                  \
        .node = "/dev/infiniband/uverbs" #n, .interface = "net" #n, .host_name = "node" #n,            \
        .interface_index = INTERFACE_INDEX(n), .guid = 0x0002c90300000001 + n, .lid = 7 + n,           \
        .port_gid.s6_addr = {0xfe, 0x80, [8] = 0x00, 0x02, 0xc9, 0x03, 0, 0, 0, n + 1},                \
        .addresses[LINK_LOCAL].s6_addr = {0xfe, 0x80, [8] = 0x02, 0x02, 0xc9, 0xff, 0xfe, 0, 0, n + 1}, \
        .addresses[IPV4].s6_addr = {[10] = 0xff, 0xff, 192, 0, 2, n + 1},                              \
        .addresses[IPV6].s6_addr = {0x20, 0x01, 0x0d, 0xb8, [15] = n + 1},                             \
    }

const struct adapter adapters[ADAPTERS] = {ADAPTER(0), ADAPTER(1)};

static bool roce;

__attribute__((constructor)) static void choose_link_layer(void)
{
    const char *fabric = getenv("SAFE_RDMA_TEST_FABRIC");
    roce = fabric && !strcmp(fabric, "connectx-roce");
}

bool is_roce(void)
{
    return roce;
}

static bool link_is_cut;

void set_link_cut(bool cut)
{
    link_is_cut = cut;
}

const struct adapter *adapter_at(struct destination destination)
{
    if (link_is_cut)
        return NULL;
    if (roce)
        return adapter_with_ip(&destination.gid);
    for (const struct adapter *adapter = adapters; adapter < adapters + ADAPTERS; adapter++)
        if (adapter->lid == destination.lid)
            return !destination.has_gid || same_ip(&destination.gid, &adapter->port_gid) ? adapter : NULL;
    return NULL;
}

const struct in6_addr *gid_entry(const struct adapter *adapter, unsigned index)
{
    if (roce)
        return index / 2 < ADDRESS_KINDS ? &adapter->addresses[index / 2] : NULL;
    return index == 0 ? &adapter->port_gid : NULL;
}

bool is_roce_v2_entry(unsigned index)
{
    return roce && index % 2 == 1;
}

unsigned roce_v2_entry(enum address_kind kind)
{
    return 2 * kind + 1;
}

static struct in6_addr mapped(in_addr_t ipv4)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), ipv4}};
}

bool from_socket_address(const void *address, struct ip_port *out)
{
    const struct sockaddr_in *v4 = address;
    const struct sockaddr_in6 *v6 = address;
    if (v4->sin_family == AF_INET)
        *out = (struct ip_port){.ip = mapped(v4->sin_addr.s_addr), .port = ntohs(v4->sin_port)};
    else if (v6->sin6_family == AF_INET6)
        *out = (struct ip_port){.ip = v6->sin6_addr, .port = ntohs(v6->sin6_port), .scope = v6->sin6_scope_id};
    else
        return false;
    return true;
}

socklen_t to_socket_address(struct ip_port address, union socket_address *out)
{
    if (is_ipv4(&address.ip)) {
        out->v4 = (struct sockaddr_in){
            .sin_family = AF_INET,
            .sin_port = htons(address.port),
            .sin_addr.s_addr = address.ip.s6_addr32[3],
        };
        return sizeof out->v4;
    }
    out->v6 = (struct sockaddr_in6){
        .sin6_family = AF_INET6,
        .sin6_port = htons(address.port),
        .sin6_addr = address.ip,
        .sin6_scope_id = address.scope,
    };
    return sizeof out->v6;
}

enum address_kind kind_of(const struct in6_addr *ip)
{
    if (is_ipv4(ip))
        return IPV4;
    return IN6_IS_ADDR_LINKLOCAL(ip) ? LINK_LOCAL : IPV6;
}

bool is_ipv4(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_V4MAPPED(ip);
}

bool same_ip(const struct in6_addr *a, const struct in6_addr *b)
{
    return IN6_ARE_ADDR_EQUAL(a, b);
}

bool is_unspecified(const struct in6_addr *ip)
{
    return is_ipv4(ip) ? ip->s6_addr32[3] == INADDR_ANY : IN6_IS_ADDR_UNSPECIFIED(ip);
}

bool is_loopback(const struct in6_addr *ip)
{
    return is_ipv4(ip) ? ip->s6_addr[12] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(ip);
}

struct in6_addr unspecified_like(const struct in6_addr *ip)
{
    return is_ipv4(ip) ? mapped(INADDR_ANY) : in6addr_any;
}

struct in6_addr loopback_like(const struct in6_addr *ip)
{
    return is_ipv4(ip) ? mapped(htonl(INADDR_LOOPBACK)) : in6addr_loopback;
}

bool is_in_subnet(const struct in6_addr *ip)
{
    const struct in6_addr *ours = adapters[0].addresses;
    return !memcmp(ip, &ours[IPV4], 12 + 3) || !memcmp(ip, &ours[IPV6], 8);
}

const struct adapter *adapter_with_ip(const struct in6_addr *ip)
{
    for (const struct adapter *adapter = adapters; adapter < adapters + ADAPTERS; adapter++)
        if (same_ip(ip, &adapter->addresses[kind_of(ip)]))
            return adapter;
    return NULL;
}

const struct adapter *adapter_with_interface(unsigned index)
{
    for (const struct adapter *adapter = adapters; adapter < adapters + ADAPTERS; adapter++)
        if (adapter->interface_index == index)
            return adapter;
    return NULL;
}
