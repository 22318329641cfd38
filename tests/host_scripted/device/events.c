// What happens beside the program's own calls: interruptions by the test, and asynchronous events.
#include "device.h"

static struct interruption { enum moment moment; void (*run)(void *); void *argument; } interruption;

// Arranges for `run` to be called once, at the next such moment.
void script_interrupt(enum moment moment, void (*run)(void *), void *argument)
{
	interruption = (struct interruption){moment, run, argument};
}

void reach(enum moment moment)
{
	struct interruption due = interruption;
	if (due.run && due.moment == moment) {
		interruption.run = NULL;
		due.run(due.argument);
	}
}

enum { UNKNOWN_EVENT = 99 };

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	LOCKED;
	if (knobs.unknown_events > 0) {
		knobs.unknown_events--;
		*event = (struct ibv_async_event){.event_type = UNKNOWN_EVENT};
		return 0;
	}
	EACH(struct qp, qp, PAIR) {
		if (qp->ex.qp_base.context != context || !qp->last_receive_reached)
			continue;
		if (knobs.last_receive_lag > 0) {
			if (--knobs.last_receive_lag > 0)
				continue;
			flush_shared_receive(qp);
		}
		qp->last_receive_reached = false, qp->unacknowledged++;
		*event = (struct ibv_async_event){.element.qp = &qp->ex.qp_base, IBV_EVENT_QP_LAST_WQE_REACHED};
		return eventfd_read(context->async_fd, &(eventfd_t){0});
	}
	return errno = EAGAIN, -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	LOCKED;
	if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
		((struct qp *)event->element.qp)->unacknowledged--;
}
