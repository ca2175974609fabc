/* Tells libFuzzer which C code has run. GCC lacks the counters that libFuzzer reads, so its
 * callback for each block is turned into them here. */

#include <stdint.h>

#define COUNT (1 << 16)

void __sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *stop);
void __sanitizer_cov_pcs_init(const uintptr_t *start, const uintptr_t *stop);

static uint8_t counters[COUNT];
static uintptr_t places[2 * COUNT]; /* An address and its flags for each counter. */

__attribute__((constructor)) static void announce(void) {
    __sanitizer_cov_8bit_counters_init(counters, counters + COUNT);
    __sanitizer_cov_pcs_init(places, places + 2 * COUNT);
}

__attribute__((visibility("hidden"))) void __sanitizer_cov_trace_pc(void) {
    uint64_t place = (uintptr_t)__builtin_return_address(0) - (uintptr_t)announce;
    counters[place * 0x9E3779B97F4A7C15u >> 48]++;
}

/* GCC also reports comparisons of floats, for which libFuzzer has no use. */
void __sanitizer_cov_trace_cmpf(float left, float right) {}
void __sanitizer_cov_trace_cmpd(double left, double right) {}
