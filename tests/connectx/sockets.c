// The C library's calls on sockets, so that nothing meant for the stand-in reaches the host or its network.
#include <linux/netlink.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "fabric.h"
#include "interpose.h"

// Without RDMA netlink, libibverbs looks for devices under SYSFS_PATH.
EXPORT int socket(int domain, int type, int protocol)
{
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
        return fail_with(EPROTONOSUPPORT);
    return REAL(socket)(domain, type, protocol);
}

// librdmacm would ask the host's ibacm for routes. It finds that by a file with its port, or a Unix socket.
EXPORT FILE *fopen(const char *path, const char *mode)
{
    if (strstr(path, "/run/ibacm")) {
        errno = ENOENT;
        return NULL;
    }
    return REAL(fopen)(path, mode);
}

static bool is_ibacm(const struct sockaddr_un *address, socklen_t size)
{
    return address->sun_family == AF_UNIX && memmem(address, size, "/run/ibacm", strlen("/run/ibacm"));
}

// The interfaces exist only in this process, so ordinary sockets have no route to their subnets.
EXPORT int connect(int fd, __CONST_SOCKADDR_ARG to, socklen_t size)
{
    struct ip_port address;
    if (size >= sizeof(sa_family_t) && is_ibacm(to.__sockaddr_un__, size))
        return fail_with(ENOENT);
    if (size >= sizeof(struct sockaddr_in) && from_socket_address(to.__sockaddr__, &address) &&
        is_in_subnet(&address.ip))
        return fail_with(ENETUNREACH);
    return REAL(connect)(fd, to, size);
}
