/* XXH3-64 with the default secret and no seed, written from its specification.
 *
 * `hash_buckets=` promises this function, so its results must never change. The tests compare it
 * with the xxhash library, at every length at which the algorithm takes another path.
 */
#ifndef FASTCASS_XXH3_H
#define FASTCASS_XXH3_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static const uint8_t XXH3_SECRET[192] = {
    0xb8, 0xfe, 0x6c, 0x39, 0x23, 0xa4, 0x4b, 0xbe, 0x7c, 0x01, 0x81, 0x2c, 0xf7, 0x21, 0xad, 0x1c,
    0xde, 0xd4, 0x6d, 0xe9, 0x83, 0x90, 0x97, 0xdb, 0x72, 0x40, 0xa4, 0xa4, 0xb7, 0xb3, 0x67, 0x1f,
    0xcb, 0x79, 0xe6, 0x4e, 0xcc, 0xc0, 0xe5, 0x78, 0x82, 0x5a, 0xd0, 0x7d, 0xcc, 0xff, 0x72, 0x21,
    0xb8, 0x08, 0x46, 0x74, 0xf7, 0x43, 0x24, 0x8e, 0xe0, 0x35, 0x90, 0xe6, 0x81, 0x3a, 0x26, 0x4c,
    0x3c, 0x28, 0x52, 0xbb, 0x91, 0xc3, 0x00, 0xcb, 0x88, 0xd0, 0x65, 0x8b, 0x1b, 0x53, 0x2e, 0xa3,
    0x71, 0x64, 0x48, 0x97, 0xa2, 0x0d, 0xf9, 0x4e, 0x38, 0x19, 0xef, 0x46, 0xa9, 0xde, 0xac, 0xd8,
    0xa8, 0xfa, 0x76, 0x3f, 0xe3, 0x9c, 0x34, 0x3f, 0xf9, 0xdc, 0xbb, 0xc7, 0xc7, 0x0b, 0x4f, 0x1d,
    0x8a, 0x51, 0xe0, 0x4b, 0xcd, 0xb4, 0x59, 0x31, 0xc8, 0x9f, 0x7e, 0xc9, 0xd9, 0x78, 0x73, 0x64,
    0xea, 0xc5, 0xac, 0x83, 0x34, 0xd3, 0xeb, 0xc3, 0xc5, 0x81, 0xa0, 0xff, 0xfa, 0x13, 0x63, 0xeb,
    0x17, 0x0d, 0xdd, 0x51, 0xb7, 0xf0, 0xda, 0x49, 0xd3, 0x16, 0x55, 0x26, 0x29, 0xd4, 0x68, 0x9e,
    0x2b, 0x16, 0xbe, 0x58, 0x7d, 0x47, 0xa1, 0xfc, 0x8f, 0xf8, 0xb8, 0xd1, 0x7a, 0xd0, 0x31, 0xce,
    0x45, 0xcb, 0x3a, 0x8f, 0x95, 0x16, 0x04, 0x28, 0xaf, 0xd7, 0xfb, 0xca, 0xbb, 0x4b, 0x40, 0x7e,
};

#define XXH3_PRIME32_1 0x9E3779B1ULL
#define XXH3_PRIME32_2 0x85EBCA77ULL
#define XXH3_PRIME32_3 0xC2B2AE3DULL
#define XXH3_PRIME64_1 0x9E3779B185EBCA87ULL
#define XXH3_PRIME64_2 0xC2B2AE3D27D4EB4FULL
#define XXH3_PRIME64_3 0x165667B19E3779F9ULL
#define XXH3_PRIME64_4 0x85EBCA77C2B2AE63ULL
#define XXH3_PRIME64_5 0x27D4EB2F165667C5ULL
#define XXH3_MIXER_1 0x165667919E3779F9ULL
#define XXH3_MIXER_2 0x9FB21C651E98DF25ULL

/* swap.h insists on a little-endian machine, which is the order that XXH3 reads in. */
static inline uint64_t load_le32(const uint8_t *at) {
    uint32_t word;
    memcpy(&word, at, 4);
    return word;
}

static inline uint64_t load_le64(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, 8);
    return word;
}

static inline uint64_t xxh3_rotated(uint64_t bits, int by) { return bits << by | bits >> (64 - by); }

static inline uint64_t xxh3_folded(uint64_t left, uint64_t right) {
    unsigned __int128 product = (unsigned __int128)left * right;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t xxh3_avalanche(uint64_t hash) {
    hash = (hash ^ hash >> 37) * XXH3_MIXER_1;
    return hash ^ hash >> 32;
}

static inline uint64_t xxh64_avalanche(uint64_t hash) {
    hash = (hash ^ hash >> 33) * XXH3_PRIME64_2;
    hash = (hash ^ hash >> 29) * XXH3_PRIME64_3;
    return hash ^ hash >> 32;
}

static inline uint64_t xxh3_mix16(const uint8_t *at, size_t secret) {
    return xxh3_folded(load_le64(at) ^ load_le64(XXH3_SECRET + secret),
                       load_le64(at + 8) ^ load_le64(XXH3_SECRET + secret + 8));
}

static inline uint64_t xxh3_up_to_16(const uint8_t *at, size_t size) {
    const uint8_t *secret = XXH3_SECRET;
    if (size > 8) {
        uint64_t low = load_le64(at) ^ load_le64(secret + 24) ^ load_le64(secret + 32);
        uint64_t high = load_le64(at + size - 8) ^ load_le64(secret + 40) ^ load_le64(secret + 48);
        return xxh3_avalanche(size + __builtin_bswap64(low) + high + xxh3_folded(low, high));
    }
    if (size > 3) {
        uint64_t hash = load_le32(at + size - 4) + (load_le32(at) << 32);
        hash ^= load_le64(secret + 8) ^ load_le64(secret + 16);
        hash = (hash ^ xxh3_rotated(hash, 49) ^ xxh3_rotated(hash, 24)) * XXH3_MIXER_2;
        hash = (hash ^ ((hash >> 35) + size)) * XXH3_MIXER_2;
        return hash ^ hash >> 28;
    }
    if (size == 0) return xxh64_avalanche(load_le64(secret + 56) ^ load_le64(secret + 64));
    uint64_t word = (uint64_t)at[size / 2] << 24 | (uint64_t)at[0] << 16 | size << 8 | at[size - 1];
    return xxh64_avalanche(word ^ load_le32(secret) ^ load_le32(secret + 4));
}

static uint64_t xxh3_up_to_240(const uint8_t *at, size_t size) {
    uint64_t hash = size * XXH3_PRIME64_1;
    if (size <= 128) {
        for (size_t pair = 0; pair <= (size - 1) / 32; pair++) {
            hash += xxh3_mix16(at + 16 * pair, 32 * pair);
            hash += xxh3_mix16(at + size - 16 * (pair + 1), 32 * pair + 16);
        }
        return xxh3_avalanche(hash);
    }
    for (size_t chunk = 0; chunk < 8; chunk++) hash += xxh3_mix16(at + 16 * chunk, 16 * chunk);
    hash = xxh3_avalanche(hash);
    for (size_t chunk = 8; chunk < size / 16; chunk++)
        hash += xxh3_mix16(at + 16 * chunk, 16 * (chunk - 8) + 3);
    return xxh3_avalanche(hash + xxh3_mix16(at + size - 16, 119));
}

static inline void xxh3_add_stripe(uint64_t *sums, const uint8_t *at, size_t secret) {
    for (size_t lane = 0; lane < 8; lane++) {
        uint64_t word = load_le64(at + 8 * lane);
        uint64_t keyed = word ^ load_le64(XXH3_SECRET + secret + 8 * lane);
        sums[lane ^ 1] += word;
        sums[lane] += (keyed & 0xFFFFFFFF) * (keyed >> 32);
    }
}

static uint64_t xxh3_long(const uint8_t *at, size_t size) {
    uint64_t sums[8] = {XXH3_PRIME32_3, XXH3_PRIME64_1, XXH3_PRIME64_2, XXH3_PRIME64_3,
                        XXH3_PRIME64_4, XXH3_PRIME32_2, XXH3_PRIME64_5, XXH3_PRIME32_1};
    for (size_t stripe = 0; stripe < (size - 1) / 64; stripe++) {
        xxh3_add_stripe(sums, at + 64 * stripe, 8 * (stripe % 16));
        if (stripe % 16 < 15) continue;
        for (size_t lane = 0; lane < 8; lane++) {
            sums[lane] ^= sums[lane] >> 47 ^ load_le64(XXH3_SECRET + 128 + 8 * lane);
            sums[lane] *= XXH3_PRIME32_1;
        }
    }
    xxh3_add_stripe(sums, at + size - 64, 121);
    uint64_t hash = size * XXH3_PRIME64_1;
    for (size_t pair = 0; pair < 4; pair++)
        hash += xxh3_mix16((const uint8_t *)(sums + 2 * pair), 11 + 16 * pair);
    return xxh3_avalanche(hash);
}

static inline uint64_t xxh3(const uint8_t *at, size_t size) {
    if (size <= 16) return xxh3_up_to_16(at, size);
    return size <= 240 ? xxh3_up_to_240(at, size) : xxh3_long(at, size);
}

#endif
