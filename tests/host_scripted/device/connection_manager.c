// A librdmacm without a network. Every address resolves to the device, every peer accepts, and the
// test plays that peer through the queue pair.
#include "device.h"
#include <rdma/rdma_cma.h>

struct event { struct rdma_cm_event base; struct event *next; uint8_t handshake[12]; };
struct id { struct rdma_cm_id base; struct event *waiting; long unacknowledged; };

#define ID_OF(pointer) ((struct id *)(pointer))

static struct ibv_context own_context = {.device = &device};

static int fail(int code) { return errno = code, -1; }

struct rdma_event_channel *rdma_create_event_channel(void)
{
	reach(BEFORE_EVENT_CHANNEL);
	LOCKED;
	struct rdma_event_channel *channel = make(EVENT_CHANNEL, sizeof *channel, NULL, NULL, NULL, NULL);
	if (channel)
		channel->fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
	return channel;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	LOCKED;
	if (!unlist(channel, channel))
		close(channel->fd), free(channel);
}

static struct id *new_id(struct rdma_event_channel *channel, void *user)
{
	struct id *id = make(ID, sizeof *id, channel, NULL, NULL, NULL);
	if (id)
		id->base = (struct rdma_cm_id){.channel = channel, .context = user}, knobs.newest_id = (intptr_t)id;
	return id;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *user, enum rdma_port_space space)
{
	LOCKED;
	return (*id = (struct rdma_cm_id *)new_id(channel, user)) ? 0 : -1;
}

static struct event *next_event(struct id *id)
{
	struct event *event = id->waiting;
	id->waiting = event->next;
	eventfd_read(id->base.channel->fd, &(eventfd_t){0});
	return event;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
	LOCKED;
	REQUIRE(ID_OF(id)->unacknowledged == 0);
	if (unlist(id, id))
		return fail(EIO);
	while (ID_OF(id)->waiting)
		free(next_event(ID_OF(id)));
	return free(id), 0;
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	LOCKED;
	REQUIRE(ID_OF(id)->unacknowledged == 0);
	for (struct event *event = ID_OF(id)->waiting; event; event = event->next)
		eventfd_read(id->channel->fd, &(eventfd_t){0}), eventfd_write(channel->fd, 1);
	EACH(struct rdma_cm_id, known, ID)
		if (known == id)
			o->parents[0] = id->channel = channel;
	return 0;
}

// Events.

// Each carries the handshake of a peer that is a `Connection`.
static void queue_event(struct id *id, enum rdma_cm_event_type type)
{
	uint32_t size = knobs.peer_message_size, depth = knobs.peer_depth;
	struct event *event = malloc(sizeof *event), **end = &id->waiting;
	*event = (struct event){
		.base = {.id = &id->base, .event = type, .param.conn = {event->handshake, sizeof event->handshake}},
		.handshake = {'s', 'R', 'D', 1, size >> 24, size >> 16, size >> 8, size, depth >> 8, depth},
	};
	while (*end)
		end = &(*end)->next;
	*end = event;
	eventfd_write(id->base.channel->fd, 1);
}

// A request comes with an id of its own, on the listener's channel.
void script_connection_event(struct id *id, enum rdma_cm_event_type type)
{
	LOCKED;
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		id = new_id(id->base.channel, id->base.context);
		id->base.verbs = &own_context;
	}
	queue_event(id, type);
}

static struct rdma_cm_event *take_event(struct rdma_event_channel *channel)
{
	LOCKED;
	EACH(struct id, id, ID)
		if (id->base.channel == channel && id->waiting)
			return id->unacknowledged++, &next_event(id)->base;
	return NULL;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	REQUIRE(fcntl(channel->fd, F_GETFL) & O_NONBLOCK);
	if (!(*event = take_event(channel)))
		return fail(EAGAIN);
	reach(AFTER_CONNECTION_EVENT);
	return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	LOCKED;
	ID_OF(event->id)->unacknowledged--;
	return free(event), 0;
}

// Connecting.

static int answer(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	LOCKED;
	return REQUIRE(id->verbs) ? (queue_event(ID_OF(id), type), 0) : fail(EINVAL);
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *peer, int timeout)
{
	id->verbs = &own_context;
	return answer(id, RDMA_CM_EVENT_ADDR_RESOLVED);
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout) { return answer(id, RDMA_CM_EVENT_ROUTE_RESOLVED); }
int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *terms) { return answer(id, RDMA_CM_EVENT_CONNECT_RESPONSE); }

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attributes, int *mask)
{
	attributes->port_num = attributes->ah_attr.port_num = 1;
	*mask = IBV_QP_STATE | required(IBV_QPT_RC, attributes->qp_state);
	return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
	memcpy(&id->route.addr.src_storage, address, sizeof(struct sockaddr_in6));
	return 0;
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *terms) { return knobs.accepted++, 0; }
int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t size) { return 0; }
int rdma_listen(struct rdma_cm_id *id, int backlog) { return 0; }
int rdma_establish(struct rdma_cm_id *id) { return 0; }
int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t length) { return 0; }
int rdma_disconnect(struct rdma_cm_id *id) { return 0; }
struct ibv_context **rdma_get_devices(int *count) { return knobs.device_lists++, NULL; }
