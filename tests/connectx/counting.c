// When the adapters take a step while instructions are counted.
#include "counting.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "adapter.h"
#include "interpose.h"

enum counting counting;

// STEP_AT_POLLS replaces libmlx5's two ways to poll.

static int (*provider_poll)(struct ibv_cq *, int, struct ibv_wc *);

static void step(void)
{
    lock();
    run_adapters();
    unlock();
}

static int step_and_poll(struct ibv_cq *cq, int count, struct ibv_wc *completions)
{
    toggle_count();
    step();
    toggle_count();
    return provider_poll(cq, count, completions);
}

static int step_and_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
    toggle_count();
    step();
    const struct cq *ours = find_object(CQ, cq->handle);
    toggle_count();
    return ours->provider_start_poll(cq, attr);
}

// A program may copy the context's pointer before it makes a queue, so that one is replaced here.
EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    // RTLD_NEXT would miss a libibverbs that was loaded at run time.
    void *library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(&ibv_open_device) open_device = dlvsym(library, "ibv_open_device", "IBVERBS_1.1");
    dlclose(library);
    struct ibv_context *context = open_device(device);
    if (context && counting == STEP_AT_POLLS) {
        provider_poll = context->ops.poll_cq;
        context->ops.poll_cq = step_and_poll;
    }
    return context;
}

void step_at_extended_polls(struct cq *cq)
{
    // libmlx5 allocates the extended form for every queue, and has set this pointer before it gives the command.
    struct ibv_cq_ex *theirs = (void *)(uintptr_t)cq->object.user_handle;
    if (counting == STEP_AT_POLLS && theirs->start_poll) {
        cq->provider_start_poll = theirs->start_poll;
        theirs->start_poll = step_and_start_poll;
    }
}

// STEP_AT_RINGS is for a program that calls nothing to poll. Either the completion rings or the send rings are
// inaccessible, and touching that kind guards the other. So a step comes with the first look at a completion
// ring after a write to a send ring.

static enum kind guarded = CQ;

// The pages of a queue's completion or send ring. libmlx5 shares them with nothing but the receive ring.
static struct iovec pages_of(const struct object *queue)
{
    const struct ring *ring = queue->kind == CQ ? &((struct cq *)queue)->ring : &((struct qp *)queue)->sq;
    size_t page = getpagesize(), offset = (uintptr_t)ring->base % page;
    size_t length = ring->size ? roundup(offset + (size_t)ring->size * ring->stride, page) : 0;
    return (struct iovec){ring->base - offset, length};
}

static void protect_guarded(int access)
{
    const struct object *queue;
    LIST_FOREACH(queue, &objects[guarded], link)
        mprotect(pages_of(queue).iov_base, pages_of(queue).iov_len, access);
}

void open_rings(void)
{
    if (counting == STEP_AT_RINGS)
        protect_guarded(PROT_READ | PROT_WRITE);
}

void guard_rings(void)
{
    if (counting == STEP_AT_RINGS)
        protect_guarded(PROT_NONE);
}

static bool is_in_ring(enum kind kind, const char *address)
{
    const struct object *queue;
    LIST_FOREACH(queue, &objects[kind], link)
        if ((size_t)(address - (char *)pages_of(queue).iov_base) < pages_of(queue).iov_len)
            return true;
    return false;
}

// Not inlined, so that the registers which it saves are not counted.
__attribute__((noinline)) static void handle_touch(const char *address)
{
    int saved_errno = errno;
    lock();
    if (is_in_ring(CQ, address)) {
        run_adapters();
        guarded = QP;
    } else if (is_in_ring(QP, address)) {
        guarded = CQ;
    } else {
        signal(SIGSEGV, SIG_DFL); // the program's own fault, which now happens again
    }
    unlock();
    errno = saved_errno;
}

static void on_fault(int number, siginfo_t *fault, void *unused)
{
    toggle_count();
    handle_touch(fault->si_addr);
    toggle_count();
}

static void refuse(const char *reason)
{
    fprintf(stderr, "connectx: %s\n", reason);
    _exit(2);
}

__attribute__((constructor)) static void choose_mode(void)
{
    const char *mode = getenv("CONNECTX_COUNT");
    if (!mode || !*mode)
        return;
#ifndef CALLGRIND_TOGGLE_COLLECT
    refuse("CONNECTX_COUNT needs valgrind's headers: install valgrind, and delete target/connectx");
#endif
    if (!strcmp(mode, "1")) {
        counting = STEP_AT_POLLS;
    } else if (!strcmp(mode, "direct")) {
        counting = STEP_AT_RINGS;
        sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    } else {
        refuse("CONNECTX_COUNT must be 1 or direct");
    }
}
