// For the files that export functions, most of which replace the C library's.
#pragma once

#include <dlfcn.h>
#include <errno.h>

// Everything else is hidden from the program.
#define EXPORT __attribute__((visibility("default")))

// The C library's own version of a function.
#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static inline int fail_with(int error)
{
    errno = error;
    return -1;
}
