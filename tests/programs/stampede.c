// Threads that gather on one CPU before each barrier, and then widen their masks again. It prints
// how many came out of a barrier with another mask than they had going in, and whether any was moved.

#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static int moves;

// Only the waiting library calls this, since the program goes to the kernel itself.
int sched_setaffinity(pid_t thread, size_t size, const cpu_set_t *set) {
    __atomic_add_fetch(&moves, CPU_COUNT_S(size, set) == 1, __ATOMIC_RELAXED);
    return syscall(SYS_sched_setaffinity, thread, size, set);
}

int main(void) {
    cpu_set_t all, first, found;
    int changed = 0;
    sched_getaffinity(0, sizeof all, &all);
    CPU_ZERO(&first);
    CPU_SET(sched_getcpu(), &first);
#pragma omp parallel private(found) reduction(+ : changed)
    for (int step = 0; step < 20; step++) {
        syscall(SYS_sched_setaffinity, 0, sizeof first, &first);
        syscall(SYS_sched_setaffinity, 0, sizeof all, &all);
#pragma omp barrier
        sched_getaffinity(0, sizeof found, &found);
        changed |= !CPU_EQUAL(&found, &all);
    }
    printf("%d masks changed, %s\n", changed, moves ? "and threads moved" : "and nothing moved");
}
