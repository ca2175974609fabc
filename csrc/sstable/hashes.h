/* The two hashes of an SSTable: Cassandra's Murmur3 token, and zlib's CRC-32.
 *
 * A library's CRC would have to be called for each chunk of 16 KiB, and would take the GIL each
 * time. The tests compare both functions with libraries.
 */
#ifndef FASTCASS_HASHES_H
#define FASTCASS_HASHES_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t murmur_rotated(uint64_t bits, int by) { return bits << by | bits >> (64 - by); }

static inline uint64_t murmur_low(uint64_t word) {
    return murmur_rotated(word * 0x87c37b91114253d5ULL, 31) * 0x4cf5ad432745937fULL;
}

static inline uint64_t murmur_high(uint64_t word) {
    return murmur_rotated(word * 0x4cf5ad432745937fULL, 33) * 0x87c37b91114253d5ULL;
}

static inline uint64_t murmur_finished(uint64_t bits) {
    bits = (bits ^ bits >> 33) * 0xff51afd7ed558ccdULL;
    bits = (bits ^ bits >> 33) * 0xc4ceb9fe1a85ec53ULL;
    return bits ^ bits >> 33;
}

static inline int64_t murmur_token(const uint8_t *key, size_t size) {
    uint64_t low = 0, high = 0, words[2];
    size_t whole = size / 16 * 16;
    for (size_t at = 0; at < whole; at += 16) {
        memcpy(words, key + at, 16);
        low = (murmur_rotated(low ^ murmur_low(words[0]), 27) + high) * 5 + 0x52dce729;
        high = (murmur_rotated(high ^ murmur_high(words[1]), 31) + low) * 5 + 0x38495ab5;
    }
    words[0] = words[1] = 0;
    for (size_t at = whole; at < size; at++) /* Unlike the reference, Cassandra extends the sign. */
        words[at / 8 % 2] ^= (uint64_t)(int64_t)(int8_t)key[at] << 8 * (at % 8);
    low ^= murmur_low(words[0]) ^ size;
    high ^= murmur_high(words[1]) ^ size;
    low += high;
    high += low;
    int64_t token = (int64_t)(murmur_finished(low) + murmur_finished(high));
    return token == INT64_MIN ? INT64_MAX : token;
}

/* Entry [n][b] is the remainder of the byte b followed by n zero bytes. */
static uint32_t CRC_TABLES[8][256];

static void fill_crc_tables(void) {
    for (int zeros = 0; zeros < 8; zeros++)
        for (uint32_t byte = 0; byte < 256; byte++) {
            uint32_t rest = zeros ? CRC_TABLES[zeros - 1][byte] : byte;
            for (int bit = 0; bit < 8; bit++) rest = rest >> 1 ^ (rest & 1 ? 0xEDB88320 : 0);
            CRC_TABLES[zeros][byte] = rest;
        }
}

static inline uint32_t crc_by_tables(uint32_t rest, const uint8_t *at, size_t size) {
    for (; size >= 8; at += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, at, 8);
        word ^= rest;
        rest = 0;
        for (int byte = 0; byte < 8; byte++) rest ^= CRC_TABLES[7 - byte][word >> 8 * byte & 0xFF];
    }
    for (; size; at++, size--) rest = rest >> 8 ^ CRC_TABLES[0][(rest ^ *at) & 0xFF];
    return rest;
}

#if defined(__x86_64__)
#include <immintrin.h>

/* Fold the data into its last 64 bytes by carry-less multiplication. The factors are the
 * remainders of x^544 and x^480, which move 16 bytes on by 64. `size` is at least 64. */
__attribute__((target("pclmul"))) static uint32_t crc_by_folding(const uint8_t *at, size_t size) {
    const __m128i factors = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
    __m128i lanes[4];
    memcpy(lanes, at, 64);
    lanes[0] = _mm_xor_si128(lanes[0], _mm_cvtsi32_si128(-1));
    for (at += 64, size -= 64; size >= 64; at += 64, size -= 64)
        for (int lane = 0; lane < 4; lane++) {
            __m128i low = _mm_clmulepi64_si128(lanes[lane], factors, 0x00);
            __m128i high = _mm_clmulepi64_si128(lanes[lane], factors, 0x11);
            __m128i next = _mm_loadu_si128((const __m128i *)(at + 16 * lane));
            lanes[lane] = _mm_xor_si128(_mm_xor_si128(low, high), next);
        }
    return crc_by_tables(crc_by_tables(0, (const uint8_t *)lanes, 64), at, size);
}
#endif

static inline uint32_t crc32_of(const uint8_t *at, size_t size) {
#if defined(__x86_64__)
    if (size >= 64 && __builtin_cpu_supports("pclmul")) return ~crc_by_folding(at, size);
#endif
    return ~crc_by_tables(0xFFFFFFFF, at, size);
}

#endif
