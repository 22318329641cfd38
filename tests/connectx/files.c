// The C library's calls on device nodes, which lead here instead of to the kernel.
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "cm.h"
#include "counting.h"
#include "interpose.h"
#include "uverbs.h"

#define CM_NODE_PATH "/dev/infiniband/rdma_cm"

enum { UVERBS_MAJOR = 231, FIRST_UVERBS_MINOR = 192, MISC_MAJOR = 10, CM_MINOR = 121 };

static bool starts_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

// Every path by which rdma-core opens a device. None of them reaches the host's own.
static bool is_rdma_node(const char *path)
{
    return starts_with(path, "/dev/infiniband/") || starts_with(path, "/dev/char/231:");
}

static const struct adapter *adapter_of_node(const char *path)
{
    for (const struct adapter *adapter = adapters; adapter < adapters + ADAPTERS; adapter++)
        if (!strcmp(path, adapter->node))
            return adapter;
    return NULL;
}

static int open_node(const char *path)
{
    const struct adapter *adapter = adapter_of_node(path);
    if (!adapter && strcmp(path, CM_NODE_PATH))
        return fail_with(ENOENT);
    lock();
    wake_adapters();
    int fd = adapter ? open_uverbs(adapter) : open_cm_channel();
    unlock();
    return fd;
}

EXPORT int open(const char *path, int flags, ...)
{
    if (is_rdma_node(path))
        return open_node(path);
    va_list rest;
    va_start(rest, flags);
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return openat(AT_FDCWD, path, flags, mode);
}

EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));

static int run_command(int fd, const void *bytes)
{
    toggle_count(); // this is the kernel's work
    lock();
    struct context *context = descriptor_owner(fd, UVERBS_NODE);
    struct cm_channel *channel = descriptor_owner(fd, CM_NODE);
    int error = EBADF;
    if (context) {
        error = uverbs_command(context, bytes);
        wake_adapters();
    } else if (channel) {
        error = cm_command(channel, bytes);
    }
    if (counting == STEP_AT_RINGS)
        run_adapters(); // there is no thread to flush what the command has ended
    unlock();
    toggle_count();
    return error;
}

EXPORT ssize_t write(int fd, const void *bytes, size_t length)
{
    enum descriptor_kind kind = descriptor_kind(fd);
    if (kind == INHERITED) // as on Linux, only the process that opened a node may give commands
        return fail_with(EACCES);
    if (kind != UVERBS_NODE && kind != CM_NODE)
        return system_write(fd, bytes, length);

    // Only the connection manager's command to get an event ever has to wait.
    int error;
    while ((error = run_command(fd, bytes)) == EAGAIN && !(fcntl(fd, F_GETFL) & O_NONBLOCK))
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1);
    return error ? fail_with(error) : (ssize_t)length;
}

EXPORT int close(int fd)
{
    if (descriptor_kind(fd) == ORDINARY)
        return system_close(fd);
    lock();
    enum descriptor_kind kind = descriptor_kind(fd);
    void *owner = descriptor_owner(fd, kind);
    if (kind == UVERBS_NODE)
        close_uverbs(owner);
    else if (kind == COMPLETION_CHANNEL)
        close_completion_channel(owner);
    else if (kind == CM_NODE)
        close_cm_channel(owner);
    set_descriptor(fd, ORDINARY, NULL);
    unlock();
    return system_close(fd);
}

// Describes an adapter's uverbs node or, given NULL, the connection manager's.
static int describe_node(const struct adapter *adapter, struct stat *out)
{
    *out = (struct stat){.st_mode = S_IFCHR | 0666, .st_nlink = 1};
    if (adapter)
        out->st_rdev = makedev(UVERBS_MAJOR, FIRST_UVERBS_MINOR + (adapter - adapters));
    else
        out->st_rdev = makedev(MISC_MAJOR, CM_MINOR);
    return 0;
}

EXPORT int stat(const char *path, struct stat *out)
{
    if (!is_rdma_node(path))
        return fstatat(AT_FDCWD, path, out, 0);
    const struct adapter *adapter = adapter_of_node(path);
    return adapter || !strcmp(path, CM_NODE_PATH) ? describe_node(adapter, out) : fail_with(ENOENT);
}

EXPORT int fstat(int fd, struct stat *out)
{
    enum descriptor_kind kind = descriptor_kind(fd);
    if (kind != UVERBS_NODE && kind != CM_NODE)
        return REAL(fstat)(fd, out);
    struct context *context = descriptor_owner(fd, UVERBS_NODE);
    return describe_node(context ? context->adapter : NULL, out);
}
