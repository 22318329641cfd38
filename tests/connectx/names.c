// The C library's calls for host names and interfaces, which know node0, node1, net0 and net1.
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <strings.h>

#include "fabric.h"
#include "interpose.h"

// Gives the C library the address as a number, for which it asks no name server.
static int look_up(const struct in6_addr *ip, const char *service, const struct addrinfo *hints,
                   struct addrinfo **out)
{
    char number[INET6_ADDRSTRLEN];
    if (is_ipv4(ip))
        inet_ntop(AF_INET, &ip->s6_addr32[3], number, sizeof number);
    else
        inet_ntop(AF_INET6, ip, number, sizeof number);
    struct addrinfo numeric = hints ? *hints : (struct addrinfo){0};
    numeric.ai_flags = (numeric.ai_flags | AI_NUMERICHOST) & ~AI_ADDRCONFIG;
    return REAL(getaddrinfo)(number, service, &numeric, out);
}

// A name stands for its IPv4 address, unless IPv6 is asked for.
EXPORT int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                       struct addrinfo **out)
{
    bool may_be_name = name && !(hints && hints->ai_flags & AI_NUMERICHOST);
    enum address_kind kind = hints && hints->ai_family == AF_INET6 ? IPV6 : IPV4;
    for (const struct adapter *adapter = adapters; adapter < adapters + ADAPTERS; adapter++)
        if (may_be_name && !strcasecmp(name, adapter->host_name))
            return look_up(&adapter->addresses[kind], service, hints, out);
    return REAL(getaddrinfo)(name, service, hints, out);
}

EXPORT unsigned if_nametoindex(const char *name)
{
    for (const struct adapter *adapter = adapters; adapter < adapters + ADAPTERS; adapter++)
        if (!strcmp(name, adapter->interface))
            return adapter->interface_index;
    return REAL(if_nametoindex)(name);
}

EXPORT char *if_indextoname(unsigned index, char name[IF_NAMESIZE])
{
    const struct adapter *adapter = adapter_with_interface(index);
    return adapter ? strcpy(name, adapter->interface) : REAL(if_indextoname)(index, name);
}

struct interface_address {
    struct ifaddrs entry;
    union socket_address address, mask;
};

// Fills in one entry of an array, and links it to the next. The prefix of an IPv4 address counts its own bytes.
static void describe(struct interface_address *out, const char *name, unsigned flags, struct ip_port address,
                     size_t prefix_bytes)
{
    struct in6_addr mask = unspecified_like(&address.ip);
    memset(mask.s6_addr + (is_ipv4(&mask) ? 12 : 0), 0xff, prefix_bytes);
    to_socket_address(address, &out->address);
    to_socket_address((struct ip_port){.ip = mask}, &out->mask);
    out->entry = (struct ifaddrs){
        .ifa_next = &out[1].entry,
        .ifa_name = (char *)name,
        .ifa_flags = IFF_UP | IFF_RUNNING | flags,
        .ifa_addr = &out->address.any,
        .ifa_netmask = &out->mask.any,
    };
}

// Lists lo, net0 and net1, and none of the host's interfaces, so that tests see the same on every host.
EXPORT int getifaddrs(struct ifaddrs **out)
{
    struct interface_address *first = allocate((2 + ADAPTERS * ADDRESS_KINDS) * sizeof *first);
    struct interface_address *next = first;
    describe(next++, "lo", IFF_LOOPBACK, (struct ip_port){.ip = loopback_like(&adapters->addresses[IPV4])}, 1);
    describe(next++, "lo", IFF_LOOPBACK, (struct ip_port){.ip = in6addr_loopback}, 16);
    for (const struct adapter *adapter = adapters; adapter < adapters + ADAPTERS; adapter++) {
        const struct in6_addr *ips = adapter->addresses;
        struct ip_port link_local = {.ip = ips[LINK_LOCAL], .scope = adapter->interface_index};
        describe(next++, adapter->interface, IFF_MULTICAST, (struct ip_port){.ip = ips[IPV4]}, 3);
        describe(next++, adapter->interface, IFF_MULTICAST, (struct ip_port){.ip = ips[IPV6]}, 8);
        describe(next++, adapter->interface, IFF_MULTICAST, link_local, 8);
    }
    next[-1].entry.ifa_next = NULL;
    *out = &first->entry;
    return 0;
}

EXPORT void freeifaddrs(struct ifaddrs *list)
{
    free(list);
}
