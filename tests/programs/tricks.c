// Does what its first argument names.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile uint64_t sink;

static int recurse(int depth) {
    static int (*volatile self)(int) = recurse;
    return self(depth + 1) + 1;
}

int main(int count, char **arguments) {
    const char *trick = count > 1 ? arguments[1] : "";
    if (!strcmp(trick, "loop")) {
        for (;;) sink++;
    } else if (!strcmp(trick, "trap")) {
        fputs("about to trap\n", stderr);
        __builtin_trap();
    } else if (!strcmp(trick, "recurse")) {
        return recurse(0);
    } else if (!strcmp(trick, "hog")) {
        for (char *block; (block = malloc(1 << 20)); sink = (uintptr_t)block) memset(block, 1, 1 << 20);
        return 3;
    } else if (!strcmp(trick, "fill")) {
        static char block[1 << 16];
        for (FILE *file = fopen("large", "w"); fwrite(block, sizeof block, 1, file);) {
        }
        perror("large");
        return 4;
    } else if (!strcmp(trick, "flood")) {
        for (;;) puts("more and more");
    } else if (!strcmp(trick, "escape")) {
        int failures = 0;
        failures += !fopen("../outside", "w") + !fopen("../../../../../../../../etc/passwd", "r");
        failures += !fopen("/etc/passwd", "r") + (symlink("/etc", "link") != 0);
        return failures == 4 ? 5 : 0;
    } else if (!strcmp(trick, "chance")) {
        uint64_t random;
        getentropy(&random, sizeof random);
        time_t start = time(NULL);
        sleep(3600);
        printf("%lld %llu %lld\n", (long long)start, (unsigned long long)random,
               (long long)(time(NULL) - start));
    } else if (!strcmp(trick, "nan")) {
        static volatile double zero;
        double nan = zero / zero;
        fwrite(&nan, sizeof nan, 1, stdout);
    } else if (!strcmp(trick, "shout")) {
        for (int letter; (letter = getchar()) != EOF;) putchar(letter & ~32);
    } else if (!strcmp(trick, "large")) {
        sink = (uintptr_t)malloc(100 << 20);
        puts(sink ? "enough" : "little");
    } else if (!strcmp(trick, "resume")) {
        // Its first run saves a random number, and never ends.
        uint64_t random[2];
        FILE *state = fopen("state", "r");
        if (state && fread(random, sizeof random, 1, state)) {
            getentropy(random + 1, sizeof *random);
            printf("%d %d\n", random[0] != random[1], access("data/other.txt", F_OK));
            return 0;
        }
        getentropy(random, sizeof *random);
        memcpy(random + 1, "halfway", sizeof *random);
        puts("early");
        fflush(stdout);
        unlink("data/other.txt");
        rename("data/input.txt", "moved");
        state = fopen("new", "w");
        fwrite(random, sizeof random, 1, state);
        fclose(state);
        rename("new", "state");
        puts("lost");
        for (fflush(stdout);;) sink++;
    } else if (!strcmp(trick, "work")) {
        // Its second argument is how many thousand steps it takes.
        double value = atof(arguments[3]);
        for (long step = 1000 * atol(arguments[2]); step > 0; step--) value = value * 0.99999 + 1e-9;
        printf("%.17g\n", value);
    } else {
        puts(trick);
    }
    return 0;
}
