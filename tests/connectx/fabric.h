// The two adapters, and the addresses that lead to them.
//
// An IP address is held as a GID throughout: an IPv4 address as ::ffff:a.b.c.d.
#pragma once

#include <netinet/in.h>

#include "process.h"

enum { ADAPTERS = 2, PORT_NUMBER = 1, GID_SLOTS = 8, DEFAULT_PKEY = 0xffff, HOP_LIMIT = 64 };

// In the order of a RoCE port's GID table, which has a v1 and then a v2 entry for each.
enum address_kind { LINK_LOCAL, IPV4, IPV6, ADDRESS_KINDS };

struct adapter {
    const char *node; // its uverbs node
    const char *interface;
    const char *host_name;
    unsigned interface_index;
    uint64_t guid;
    uint16_t lid;                             // on InfiniBand
    struct in6_addr port_gid;                 // on InfiniBand
    struct in6_addr addresses[ADDRESS_KINDS]; // of its Ethernet or IPoIB interface
};

extern const struct adapter adapters[ADAPTERS];

// Whether the ports are Ethernet, rather than InfiniBand.
bool is_roce(void);

// Where a queue pair or an address handle sends.
struct destination {
    uint16_t lid;
    bool has_gid;
    struct in6_addr gid;
};

// The adapter that takes a packet, or NULL.
const struct adapter *adapter_at(struct destination destination);
// While the link is cut, no adapter takes any.
void set_link_cut(bool cut);
// An entry of the port's GID table, or NULL for an empty slot.
const struct in6_addr *gid_entry(const struct adapter *adapter, unsigned index);
bool is_roce_v2_entry(unsigned index);
unsigned roce_v2_entry(enum address_kind kind);

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct ip_port {
    struct in6_addr ip;
    uint16_t port;
    uint32_t scope; // the interface of a link-local address
};

// Returns false for a family other than IPv4 and IPv6.
bool from_socket_address(const void *address, struct ip_port *out);
// Returns the size of what it has written.
socklen_t to_socket_address(struct ip_port address, union socket_address *out);

enum address_kind kind_of(const struct in6_addr *ip);
bool is_ipv4(const struct in6_addr *ip);
bool same_ip(const struct in6_addr *a, const struct in6_addr *b);
bool is_unspecified(const struct in6_addr *ip);
bool is_loopback(const struct in6_addr *ip);
// The unspecified and the loopback address of the same family as `ip`.
struct in6_addr unspecified_like(const struct in6_addr *ip);
struct in6_addr loopback_like(const struct in6_addr *ip);

// Whether an address is in 192.0.2.0/24 or 2001:db8::/64, which the interfaces are on.
bool is_in_subnet(const struct in6_addr *ip);
// The adapter whose interface has this address, or this index. NULL if there is none.
const struct adapter *adapter_with_ip(const struct in6_addr *ip);
const struct adapter *adapter_with_interface(unsigned index);
