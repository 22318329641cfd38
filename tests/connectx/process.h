// What the whole stand-in shares within one process: the lock, the clock, the descriptors that lead to it,
// and the thread that plays the adapters.
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

// Times are nanoseconds.
#define MICROSECOND 1000ull
#define MILLISECOND 1000000ull
#define SECOND 1000000000ull

// The monotonic clock, which is never 0.
uint64_t now(void);

// The time that one of InfiniBand's five-bit timeout codes stands for.
static inline uint64_t time_of_code(unsigned code)
{
    return 4096ull << code;
}

// One lock guards all of the stand-in's state. The exported functions and the adapters' thread take it, and
// everything that they call relies on it.
void lock(void);
void unlock(void);

// Zeroed memory. Running out of it ends the process.
void *allocate(size_t size);

// The kernel's own write and close, which never come back into the stand-in.
ssize_t system_write(int fd, const void *bytes, size_t length);
int system_close(int fd);

enum descriptor_kind {
    ORDINARY, // none of ours
    UVERBS_NODE,
    COMPLETION_CHANNEL,
    CM_NODE,
    INHERITED, // was one of ours in the process that forked this one
};

// Notes what is behind a descriptor. Returns false if its number is too high for the table.
bool set_descriptor(int fd, enum descriptor_kind kind, void *owner);
// Needs no lock, so that ordinary descriptors are never held up.
enum descriptor_kind descriptor_kind(int fd);
// What is behind a descriptor, or NULL if it is of another kind.
void *descriptor_owner(int fd, enum descriptor_kind kind);

// Starts the adapters' thread unless it runs, and tells it that work may follow.
void wake_adapters(void);
