// The lock, the table of descriptors, the adapters' thread, and what becomes of them in a fork.
#include "process.h"

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "adapter.h"
#include "cm.h"
#include "counting.h"

uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

ssize_t system_write(int fd, const void *bytes, size_t length)
{
    return syscall(SYS_write, fd, bytes, length);
}

int system_close(int fd)
{
    return syscall(SYS_close, fd);
}

// Whoever holds `turn` gets `state` next. Without it, a busy adapter would starve the program's threads.
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t state = PTHREAD_MUTEX_INITIALIZER;

void lock(void)
{
    pthread_mutex_lock(&turn);
    pthread_mutex_lock(&state);
    pthread_mutex_unlock(&turn);
    open_rings();
}

void unlock(void)
{
    guard_rings();
    pthread_mutex_unlock(&state);
}

enum { MAX_DESCRIPTORS = 1 << 16 };

static _Atomic unsigned char kinds[MAX_DESCRIPTORS];
static void *owners[MAX_DESCRIPTORS];

bool set_descriptor(int fd, enum descriptor_kind kind, void *owner)
{
    if (fd >= MAX_DESCRIPTORS)
        return false;
    owners[fd] = owner;
    kinds[fd] = kind;
    return true;
}

enum descriptor_kind descriptor_kind(int fd)
{
    return fd >= 0 && fd < MAX_DESCRIPTORS ? kinds[fd] : ORDINARY;
}

void *descriptor_owner(int fd, enum descriptor_kind kind)
{
    return descriptor_kind(fd) == kind ? owners[fd] : NULL;
}

// Posting a request is a write to memory, which wakes nobody, so the thread has to keep looking. It spins for
// a few rounds after the last work, and then naps for a share of the time that it has been idle.
enum { SPINNING_ROUNDS = 100, IDLE_TIME_PER_NAP = 16 };
#define SHORTEST_NAP (50 * MICROSECOND)
#define LONGEST_NAP (4 * MILLISECOND)

static bool thread_runs;
static uint64_t last_activity;
static _Atomic uint32_t wake_ups; // a futex

static void *play_adapters(void *unused)
{
    toggle_count();
    pthread_setname_np(pthread_self(), "connectx");
    for (int idle_rounds = 0;;) {
        lock();
        run_cm_timers();
        if (run_adapters()) {
            idle_rounds = 0;
            last_activity = now();
        }
        uint64_t nap = (now() - last_activity) / IDLE_TIME_PER_NAP;
        uint32_t seen = wake_ups;
        unlock();

        if (idle_rounds < SPINNING_ROUNDS) {
            idle_rounds++;
            sched_yield();
        } else {
            struct timespec limit = {.tv_nsec = MIN(MAX(nap, SHORTEST_NAP), LONGEST_NAP)};
            syscall(SYS_futex, &wake_ups, FUTEX_WAIT_PRIVATE, seen, &limit);
        }
    }
    return NULL;
}

static void start_thread(void)
{
    // The thread inherits the mask, and so takes none of the program's signals.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, play_adapters, NULL))
        abort();
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    thread_runs = true;
}

void wake_adapters(void)
{
    // The thread would open the guarded rings while the program runs.
    if (counting == STEP_AT_RINGS)
        return;
    if (!thread_runs)
        start_thread();
    last_activity = now();
    wake_ups++;
    syscall(SYS_futex, &wake_ups, FUTEX_WAKE_PRIVATE, 1);
}

// A forked child has no thread of ours, and starts with fresh adapters.
static void reset_in_child(void)
{
    turn = state = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (!thread_runs)
        return;
    thread_runs = false;
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        if (kinds[fd] != ORDINARY)
            kinds[fd] = INHERITED;
    forget_objects();
    forget_cm_ids();
}

__attribute__((constructor)) static void prepare_for_forks(void)
{
    pthread_atfork(lock, unlock, reset_in_child);
}
