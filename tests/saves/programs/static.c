// A program into which nothing can be preloaded. It writes to its folder, and to a file in place.

#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    char text[4096];
    if (count < 2) return 2;
    snprintf(text, sizeof text, "%s/numbers", words[1]);
    FILE *files[] = {fopen(text, "w"), fopen("in-place", "w")};
    unsigned long number = 1;
    for (int step = 1; step <= 4; step++) {
        for (int turn = 0; turn < 1000000; turn++) number = number * 6364136223846793005u + 1;
        for (int at = 0; at < 2; at++) fprintf(files[at], "%d %lu\n", step, number), fflush(files[at]);
        snprintf(text, sizeof text, "gate %d", step);
        if (system(text)) return 1;
    }
    snprintf(text, sizeof text, "cp in-place '%s'", words[1]);
    return system(text) != 0;
}
