/* Compares the kernels of swap.h with a byte-by-byte reversal. Exits with 0 if all agree. */
#include <stdlib.h>

#include "swap.h"

static int reversed(const uint8_t *to, const uint8_t *from, size_t count, size_t width, size_t gap) {
    for (size_t i = 0; i < count * width; i++)
        if (to[i] != from[i / width * (width + gap) + gap + width - 1 - i % width]) return 0;
    return 1;
}

int main(void) {
    uint8_t from[1024], to[1024];
    for (size_t width = 1; width <= 8; width *= 2)
        for (size_t count = 0; count < 70; count++)
            for (size_t bad = 0; bad <= count; bad++) {
                for (size_t i = 0; i < sizeof from; i++) from[i] = (uint8_t)rand();
                memset(to, 0, sizeof to);
                swap_dense(to + 1, from + 3, count, width);
                if (!reversed(to + 1, from + 3, count, width, 0) || to[1 + count * width]) return 1;

                for (size_t i = 0; i < count; i++)
                    memcpy(from + i * (4 + width), (uint8_t[]){0, 0, i == bad, (uint8_t)width}, 4);
                memset(to, 0, sizeof to);
                if (swap_prefixed(to, from, count, width) != bad) return 2;
                if (!reversed(to, from, bad, width, 4) || to[bad * width]) return 3;
            }
    return 0;
}
