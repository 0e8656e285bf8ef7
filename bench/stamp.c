/* Sleeps for 100 ms, and appends its start and end, in milliseconds, to a file named after its GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int main(void) {
    double started = now();
    FILE *file = fopen(getenv("CUDA_VISIBLE_DEVICES"), "a");
    usleep(100000);
    return !file || fprintf(file, "%f %f\n", started, now()) < 0;
}
