/* Copies big-endian numbers to native ones. No pointer needs any alignment.
 *
 * The build assumes only what every x86-64 (SSE2) or arm64 (NEON) machine has. AVX2 is compiled
 * for single functions, which run when the processor reports it.
 */
#ifndef FASTCASS_SWAP_H
#define FASTCASS_SWAP_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "fastcass needs a little-endian machine"
#endif

static inline uint16_t load_be16(const uint8_t *from) {
    uint16_t bits;
    memcpy(&bits, from, sizeof bits);
    return __builtin_bswap16(bits);
}

static inline uint32_t load_be32(const uint8_t *from) {
    uint32_t bits;
    memcpy(&bits, from, sizeof bits);
    return __builtin_bswap32(bits);
}

static inline uint64_t load_be64(const uint8_t *from) {
    uint64_t bits;
    memcpy(&bits, from, sizeof bits);
    return __builtin_bswap64(bits);
}

static inline void swap_one(uint8_t *to, const uint8_t *from, size_t width) {
    if (width == 4) {
        uint32_t bits = load_be32(from);
        memcpy(to, &bits, sizeof bits);
    } else if (width == 8) {
        uint64_t bits = load_be64(from);
        memcpy(to, &bits, sizeof bits);
    } else if (width == 2) {
        uint16_t bits = load_be16(from);
        memcpy(to, &bits, sizeof bits);
    } else {
        *to = *from;
    }
}

/* Each kernel does as much as fills whole vectors, and returns how much that was.
 *   dense: `size` bytes of numbers back to back; returns bytes.
 *   pairs: `count` four-byte numbers, each behind a length; stops before a length that is not 4,
 *          and returns numbers.
 */
#if defined(__x86_64__)
#include <immintrin.h>

#ifndef FASTCASS_HAS_AVX2 /* A test defines it, to reach the other kernels. */
#define FASTCASS_HAS_AVX2 __builtin_cpu_supports("avx2")
#endif

__attribute__((target("avx2"))) static inline __m256i reversal_avx2(size_t width) {
    const __m128i bytes = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    return _mm256_broadcastsi128_si256(_mm_xor_si128(bytes, _mm_set1_epi8((char)(width - 1))));
}

__attribute__((target("avx2")))
static size_t dense_avx2(uint8_t *to, const uint8_t *from, size_t size, size_t width) {
    const __m256i reversal = reversal_avx2(width);
    size_t done = 0;
    for (; done + 32 <= size; done += 32) {
        __m256i numbers = _mm256_loadu_si256((const __m256i *)(from + done));
        _mm256_storeu_si256((__m256i *)(to + done), _mm256_shuffle_epi8(numbers, reversal));
    }
    return done;
}

__attribute__((target("avx2")))
static void lines_avx2(uint8_t *to, const uint8_t *from, size_t size, size_t width) {
    const __m256i reversal = reversal_avx2(width);
    for (size_t done = 0; done < size; done += 32) {
        __m256i numbers = _mm256_loadu_si256((const __m256i *)(from + done));
        _mm256_stream_si256((__m256i *)(to + done), _mm256_shuffle_epi8(numbers, reversal));
    }
}

__attribute__((target("avx2")))
static size_t pairs_avx2(uint8_t *to, const uint8_t *from, size_t count) {
    const __m256i reversal = reversal_avx2(4), four = _mm256_set1_epi32(0x04000000);
    size_t done = 0;
    for (; done + 8 <= count; done += 8) {
        __m256 low = _mm256_loadu_ps((const float *)(from + 8 * done));
        __m256 high = _mm256_loadu_ps((const float *)(from + 8 * done + 32));
        __m256i lengths = _mm256_castps_si256(_mm256_shuffle_ps(low, high, 0x88));
        __m256i numbers = _mm256_castps_si256(_mm256_shuffle_ps(low, high, 0xDD));
        if (_mm256_movemask_epi8(_mm256_cmpeq_epi32(lengths, four)) != -1) break;
        numbers = _mm256_shuffle_epi8(_mm256_permute4x64_epi64(numbers, 0xD8), reversal);
        _mm256_storeu_si256((__m256i *)(to + 4 * done), numbers);
    }
    return done;
}

static inline __m128i reverse_sse2(__m128i numbers, size_t width) {
    if (width == 4) numbers = _mm_shufflehi_epi16(_mm_shufflelo_epi16(numbers, 0xB1), 0xB1);
    if (width == 8) numbers = _mm_shufflehi_epi16(_mm_shufflelo_epi16(numbers, 0x1B), 0x1B);
    return _mm_or_si128(_mm_slli_epi16(numbers, 8), _mm_srli_epi16(numbers, 8));
}

static inline size_t dense_kernel(uint8_t *to, const uint8_t *from, size_t size, size_t width) {
    size_t done = size >= 32 && FASTCASS_HAS_AVX2 ? dense_avx2(to, from, size, width) : 0;
    for (; done + 16 <= size; done += 16) {
        __m128i numbers = _mm_loadu_si128((const __m128i *)(from + done));
        _mm_storeu_si128((__m128i *)(to + done), reverse_sse2(numbers, width));
    }
    return done;
}

static inline size_t pairs_kernel(uint8_t *to, const uint8_t *from, size_t count) {
    size_t done = count >= 8 && FASTCASS_HAS_AVX2 ? pairs_avx2(to, from, count) : 0;
    for (; done + 4 <= count; done += 4) {
        __m128 low = _mm_castsi128_ps(_mm_loadu_si128((const __m128i *)(from + 8 * done)));
        __m128 high = _mm_castsi128_ps(_mm_loadu_si128((const __m128i *)(from + 8 * done + 16)));
        __m128i lengths = _mm_castps_si128(_mm_shuffle_ps(low, high, 0x88));
        __m128i numbers = _mm_castps_si128(_mm_shuffle_ps(low, high, 0xDD));
        if (_mm_movemask_epi8(_mm_cmpeq_epi32(lengths, _mm_set1_epi32(0x04000000))) != 0xFFFF) break;
        _mm_storeu_si128((__m128i *)(to + 4 * done), reverse_sse2(numbers, 4));
    }
    return done;
}

#elif defined(__aarch64__)
#include <arm_neon.h>

static inline size_t dense_kernel(uint8_t *to, const uint8_t *from, size_t size, size_t width) {
    size_t done = 0;
    for (; done + 16 <= size; done += 16) {
        uint8x16_t bytes = vld1q_u8(from + done);
        vst1q_u8(to + done, width == 4 ? vrev32q_u8(bytes)
                          : width == 8 ? vrev64q_u8(bytes) : vrev16q_u8(bytes));
    }
    return done;
}

static inline size_t pairs_kernel(uint8_t *to, const uint8_t *from, size_t count) {
    size_t done = 0;
    for (; done + 4 <= count; done += 4) {
        uint32x4_t low = vreinterpretq_u32_u8(vld1q_u8(from + 8 * done));
        uint32x4_t high = vreinterpretq_u32_u8(vld1q_u8(from + 8 * done + 16));
        if (!vminvq_u32(vceqq_u32(vuzp1q_u32(low, high), vdupq_n_u32(0x04000000)))) break;
        vst1q_u8(to + 4 * done, vrev32q_u8(vreinterpretq_u8_u32(vuzp2q_u32(low, high))));
    }
    return done;
}

#else
#define dense_kernel(to, from, size, width) ((size_t)0)
#define pairs_kernel(to, from, count) ((size_t)0)
#endif

/* `count` numbers of 1, 2, 4 or 8 bytes, back to back. */
static inline void swap_dense(uint8_t *to, const uint8_t *from, size_t count, size_t width) {
    size_t size = count * width;
    if (width == 1) {
        memcpy(to, from, size);
        return;
    }
    for (size_t done = dense_kernel(to, from, size, width); done < size; done += width)
        swap_one(to + done, from + done, width);
}

/* As swap_dense, for memory that will not be read soon. Whole cache lines of a long row then go
 * straight to memory, which saves reading them first. Call end_streaming before the row is used. */
static inline void swap_streaming(uint8_t *to, const uint8_t *from, size_t count, size_t width) {
#if defined(__x86_64__)
    size_t size = count * width, head = -(uintptr_t)to & 63;
    if (size >= 1024 && head % width == 0 && FASTCASS_HAS_AVX2) {
        size_t lines = (size - head) & ~(size_t)63;
        swap_dense(to, from, head / width, width);
        lines_avx2(to + head, from + head, lines, width);
        to += head + lines, from += head + lines, count -= (head + lines) / width;
    }
#endif
    swap_dense(to, from, count, width);
}

static inline void end_streaming(void) {
#if defined(__x86_64__)
    _mm_sfence();
#endif
}

/* Up to `count` numbers, each behind a four-byte length. Stops before a length that is not `width`,
 * and returns how many were copied. `from` must hold count * (4 + width) bytes. */
static inline size_t swap_prefixed(uint8_t *to, const uint8_t *from, size_t count, size_t width) {
    size_t done = width == 4 ? pairs_kernel(to, from, count) : 0;
    for (from += done * (4 + width); done < count && load_be32(from) == width; from += 4 + width)
        swap_one(to + width * done++, from + 4, width);
    return done;
}

#endif
