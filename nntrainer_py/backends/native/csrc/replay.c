// The library's entry: run a list of calls.
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "kernels.h"
#include "team.h"

typedef struct {
    uintptr_t kernel;  // its place in EACH_KERNEL
    const void *arguments;
} Call;

typedef struct {
    const Call *calls;
    int64_t count, done;
    double *seconds;
    int status;
} Replay;

static int run(const Call *call, Team *team) {
#define NUMBER(name) number_of_##name,
#define CASE(name) \
    case number_of_##name: return run_##name(call->arguments, team);
    enum { EACH_KERNEL(NUMBER) };
    switch (call->kernel) { EACH_KERNEL(CASE) }
    return STATUS_OK;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void run_all(Team *team, void *context) {
    Replay *replay = context;
    for (; replay->done < replay->count; replay->done++) {
        const double start = replay->seconds ? now() : 0;
        if ((replay->status = run(&replay->calls[replay->done], team)) != STATUS_OK) return;
        if (replay->seconds) replay->seconds[replay->done] = now() - start;
    }
}

// Stops at the first call that does not return STATUS_OK. `seconds`, if given, receives each call's time.
__attribute__((visibility("default"))) int nntrainer_replay(const Call *calls, int64_t count, int threads,
                                                            double *seconds, int64_t *done) {
    Replay replay = {calls, count, 0, seconds, STATUS_OK};
    run_with_team(threads, run_all, &replay);
    *done = replay.done;
    return replay.status;
}
