// What a test can ask of the stand-in itself. It finds these functions with dlsym.
#include "adapter.h"
#include "cm.h"
#include "interpose.h"

// While the link is cut, nothing passes between queue pairs. The connection manager goes on working.
EXPORT void connectx_cut_link(bool cut)
{
    lock();
    run_adapters(); // what was posted before the call is not caught by it
    set_link_cut(cut);
    unlock();
}

// How many uverbs objects and connection manager ids exist.
EXPORT size_t connectx_objects(void)
{
    size_t count = 0;
    lock();
    const struct object *object;
    for (enum kind kind = 0; kind < KINDS; kind++)
        LIST_FOREACH(object, &objects[kind], link)
            count++;
    const struct cm_id *id;
    LIST_FOREACH(id, &cm_ids, link)
        count++;
    unlock();
    return count;
}
