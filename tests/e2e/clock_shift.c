// Preloaded into a host, adds to its clocks the seconds that the file $CLOCK_SHIFT holds at that moment: the first
// number to the real-time clock, and the second, if there is one, to the monotonic clock.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *shift;

__attribute__((constructor)) static void map_shift(void) {
    const char *path = getenv("CLOCK_SHIFT");
    if (!path) return;
    int file = open(path, O_RDONLY);
    shift = mmap(NULL, 2 * sizeof *shift, PROT_READ, MAP_SHARED, file, 0);
    if (shift == MAP_FAILED) abort();
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (status == 0 && shift && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) time->tv_sec += shift[0];
    if (status == 0 && shift && clock == CLOCK_MONOTONIC) time->tv_sec += shift[1];
    return status;
}
