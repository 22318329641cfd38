// Event channels of the connection manager, the ids on them, and their queues of events.
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cm.h"

struct cm_id_list cm_ids;

// The descriptor is a semaphore with one unit for each waiting event. So it is readable exactly while one
// waits, and each new event wakes an edge-triggered epoll.
int open_cm_channel(void)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
    if (fd < 0)
        return -1;
    struct cm_channel *channel = allocate(sizeof *channel);
    channel->fd = fd;
    TAILQ_INIT(&channel->events);
    if (!set_descriptor(fd, CM_NODE, channel)) {
        free(channel);
        system_close(fd);
        errno = EMFILE;
        return -1;
    }
    return fd;
}

static void enqueue(struct cm_channel *channel, struct cm_event *event)
{
    uint64_t one = 1;
    TAILQ_INSERT_TAIL(&channel->events, event, link);
    system_write(channel->fd, &one, sizeof one);
}

static void dequeue(struct cm_channel *channel, struct cm_event *event)
{
    uint64_t one;
    TAILQ_REMOVE(&channel->events, event, link);
    syscall(SYS_read, channel->fd, &one, sizeof one);
}

static bool is_request(const struct cm_event *event)
{
    return event->response.event == CM_CONNECT_REQUEST;
}

static struct cm_event *first_event_of(const struct cm_id *id)
{
    struct cm_event *event;
    TAILQ_FOREACH(event, &id->channel->events, link)
        if (event->id == id)
            return event;
    return NULL;
}

static struct cm_id *first_id_on(const struct cm_channel *channel)
{
    struct cm_id *id;
    LIST_FOREACH(id, &cm_ids, link)
        if (id->channel == channel)
            return id;
    return NULL;
}

void close_cm_channel(struct cm_channel *channel)
{
    struct cm_id *id;
    while ((id = first_id_on(channel)))
        destroy_cm_id(id);
    free(channel);
}

struct cm_id *find_cm_id(uint32_t handle)
{
    struct cm_id *id;
    LIST_FOREACH(id, &cm_ids, link)
        if (id->handle == handle)
            return id;
    return NULL;
}

struct cm_id *create_cm_id(struct cm_channel *channel)
{
    // librdmacm indexes a table of 65536 entries by the handle.
    static uint16_t last_handle;
    for (int tries = 0; tries <= UINT16_MAX; tries++) {
        if (find_cm_id(++last_handle))
            continue;
        struct cm_id *id = allocate(sizeof *id);
        id->handle = last_handle;
        id->channel = channel;
        LIST_INSERT_HEAD(&cm_ids, id, link);
        return id;
    }
    return NULL;
}

// Its unread events go with it, and so do the ids that a listener's unread requests would have brought.
void destroy_cm_id(struct cm_id *id)
{
    abandon_connection(id);
    LIST_REMOVE(id, link);
    struct cm_event *event;
    while ((event = first_event_of(id))) {
        dequeue(id->channel, event);
        struct cm_id *new_id = is_request(event) ? find_cm_id(event->response.id) : NULL;
        if (new_id)
            destroy_cm_id(new_id);
        free(event);
    }
    free(id);
}

// Its unread events move with it, in their order. As on Linux, the ids of unread requests stay behind, so
// librdmacm drops those requests.
void migrate_cm_id(struct cm_id *id, struct cm_channel *to)
{
    struct cm_event *event;
    while (id->channel != to && (event = first_event_of(id))) {
        dequeue(id->channel, event);
        enqueue(to, event);
    }
    id->channel = to;
}

void forget_cm_ids(void)
{
    LIST_INIT(&cm_ids);
}

void report_in_full(struct cm_id *id, const struct rdma_ucm_event_resp *details)
{
    if (!id->user_handle)
        return;
    struct cm_event *event = allocate(sizeof *event);
    *event = (struct cm_event){.id = id, .response = *details};
    event->response.uid = id->user_handle;
    if (!is_request(event))
        event->response.id = id->handle;
    enqueue(id->channel, event);
}

void report(struct cm_id *id, enum cm_event_type type, int status)
{
    report_in_full(id, &(struct rdma_ucm_event_resp){.event = type, .status = status});
}

int take_cm_event(struct cm_channel *channel, void *response, size_t size)
{
    struct cm_event *event = TAILQ_FIRST(&channel->events);
    if (!event)
        return EAGAIN;
    dequeue(channel, event);
    memcpy(response, &event->response, MIN(size, sizeof event->response));
    event->id->events_reported++;
    if (is_request(event))
        event->id->backlog++;
    free(event);
    return 0;
}
