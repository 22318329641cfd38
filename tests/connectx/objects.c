// The table of objects: handles, lookup, and which object keeps which alive.
#include "objects.h"

#include <unistd.h>

// Handles start at 2, since a key made from handle 1 could be MLX5_INVALID_LKEY.
enum { FIRST_HANDLE = 2, HANDLES = 1 << 16 };

struct object_list objects[KINDS];
static struct object *by_handle[HANDLES];
static uint32_t first_qp_number;
__thread uint32_t reused_qp_number;

// Handles go round, so that a stale key or queue pair number stays wrong for as long as possible.
static uint32_t free_handle(void)
{
    static uint16_t last;
    for (int tries = 0; tries < HANDLES; tries++)
        if (++last >= FIRST_HANDLE && !by_handle[last])
            return last;
    return 0;
}

void *create_object(enum kind kind, size_t size, struct context *context, struct object *pd)
{
    uint32_t handle = free_handle();
    if (!handle)
        return NULL;
    struct object *object = allocate(size);
    *object = (struct object){.kind = kind, .handle = handle, .context = context, .pd = pd};
    if (pd)
        pd->users++;
    by_handle[handle] = object;
    LIST_INSERT_HEAD(&objects[kind], object, link);
    return object;
}

int destroy_object(struct object *object)
{
    if (object->users)
        return EBUSY;
    if (object->pd)
        object->pd->users--;
    if (object->kind == QP) {
        struct qp *qp = (struct qp *)object;
        qp->send_cq->object.users--;
        qp->recv_cq->object.users--;
        if (qp->srq)
            qp->srq->object.users--;
    }
    by_handle[object->handle] = NULL;
    LIST_REMOVE(object, link);
    free(object);
    return 0;
}

void destroy_objects_of(struct context *context)
{
    // An object uses only kinds that come before its own.
    for (int kind = KINDS - 1; kind >= 0; kind--) {
        struct object *next;
        for (struct object *object = LIST_FIRST(&objects[kind]); object; object = next) {
            next = LIST_NEXT(object, link);
            if (object->context == context)
                destroy_object(object);
        }
    }
}

void forget_objects(void)
{
    memset(objects, 0, sizeof objects);
    memset(by_handle, 0, sizeof by_handle);
    first_qp_number = 0;
}

void *find_object(enum kind kind, uint32_t handle)
{
    struct object *object = handle < HANDLES ? by_handle[handle] : NULL;
    return object && object->kind == kind ? object : NULL;
}

void *find_own_object(struct context *context, enum kind kind, uint32_t handle)
{
    struct object *object = find_object(kind, handle);
    return object && object->context == context ? object : NULL;
}

// The top eight bits come from the process id, so that another process's numbers are mostly unknown here.
uint32_t qp_number_for(uint32_t handle)
{
    if (!first_qp_number)
        first_qp_number = (getpid() % 251 + 1) * HANDLES;
    uint32_t number = reused_qp_number ? reused_qp_number : first_qp_number + handle;
    reused_qp_number = 0;
    return number;
}

bool is_of_another_process(uint32_t qp_number)
{
    return qp_number - first_qp_number >= HANDLES;
}

struct qp *find_qp(const struct adapter *adapter, uint32_t number)
{
    struct qp *qp = find_object(QP, number - first_qp_number);
    return qp && qp->object.context->adapter == adapter ? qp : NULL;
}
