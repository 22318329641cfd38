// Asynchronous events and completion events, which libibverbs reads from pipes.
#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "objects.h"

// Our end is opened anew, for reading and writing. So it never blocks or breaks, whatever the program does
// to its own end, and unread events can be taken back.
int open_event_pipe(int *programs_end, int *our_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return errno;
    system_close(ends[1]);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
    int ours = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (ours < 0) {
        int error = errno;
        system_close(ends[0]);
        return error;
    }
    *programs_end = ends[0];
    *our_end = ours;
    return 0;
}

void raise_async_event(struct object *about, enum ibv_event_type type)
{
    struct ib_uverbs_async_event_desc event = {.element = about->user_handle, .event_type = type};
    if (system_write(about->context->async_pipe, &event, sizeof event) > 0)
        about->async_events++;
}

void raise_completion_event(struct cq *cq)
{
    struct ib_uverbs_comp_event_desc event = {.cq_handle = cq->object.user_handle};
    if (system_write(cq->channel->pipe, &event, sizeof event) > 0)
        cq->completion_events++;
}

// Empties the pipe, and writes back the events about other objects. Returns how many it left out.
// Both kinds of event begin with the object's user handle.
static uint32_t retract(int pipe, const struct object *about, size_t event_size)
{
    static char unread[1 << 16]; // what a pipe holds
    ssize_t length = syscall(SYS_read, pipe, unread, sizeof unread);
    uint32_t retracted = 0;
    for (ssize_t at = 0; at < length; at += event_size) {
        if (!memcmp(unread + at, &about->user_handle, sizeof about->user_handle))
            retracted++;
        else
            system_write(pipe, unread + at, event_size);
    }
    return retracted;
}

uint32_t retract_async_events(struct object *about)
{
    if (!about->async_events)
        return 0;
    int pipe = about->context->async_pipe;
    return about->async_events - retract(pipe, about, sizeof(struct ib_uverbs_async_event_desc));
}

uint32_t retract_completion_events(struct cq *cq)
{
    if (!cq->channel || !cq->completion_events)
        return cq->completion_events;
    int pipe = cq->channel->pipe;
    return cq->completion_events - retract(pipe, &cq->object, sizeof(struct ib_uverbs_comp_event_desc));
}
