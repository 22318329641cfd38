// CONNECTX_COUNT: the adapters work in step with the program, and out of callgrind's sight, so that a count of
// instructions is the program's and libmlx5's alone, and repeats. See docs/stand-in.md.
#pragma once

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#endif

struct cq;

enum counting {
    NOT_COUNTING,
    STEP_AT_POLLS, // CONNECTX_COUNT=1
    STEP_AT_RINGS, // CONNECTX_COUNT=direct
};

extern enum counting counting;

// Stops callgrind's count of this thread, or starts it again.
static inline void toggle_count(void)
{
#ifdef CALLGRIND_TOGGLE_COLLECT
    if (counting)
        CALLGRIND_TOGGLE_COLLECT;
#endif
}

// For STEP_AT_POLLS: makes each ibv_start_poll on a new queue begin with a step of the adapters.
void step_at_extended_polls(struct cq *cq);

// For STEP_AT_RINGS: the rings are open while the lock is held, and guarded otherwise.
void open_rings(void);
void guard_rings(void);
