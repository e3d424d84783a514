/* A text of bytes, and its ASCII classes. The rules read a text through `at`, which checks the position. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t Position;

typedef struct {
    const uint8_t *bytes;
    Position size;
} Text;

enum { NO_MATCH = -1 };

/* Returns the byte at a position, or 0 outside the text. No class and no literal holds 0. */
static inline uint8_t at(Text text, Position i) { return (size_t)i < (size_t)text.size ? text.bytes[i] : 0; }

static inline bool is_digit(uint8_t byte) { return byte >= '0' && byte <= '9'; }
static inline bool is_lower(uint8_t byte) { return byte >= 'a' && byte <= 'z'; }
static inline bool is_upper(uint8_t byte) { return byte >= 'A' && byte <= 'Z'; }
static inline bool is_letter(uint8_t byte) { return is_lower(byte | 0x20); }
static inline bool is_word(uint8_t byte) { return is_digit(byte) || is_letter(byte) || byte == '_'; }
static inline uint8_t to_lower(uint8_t byte) { return is_upper(byte) ? byte + ('a' - 'A') : byte; }
static inline uint8_t to_upper(uint8_t byte) { return is_lower(byte) ? byte - ('a' - 'A') : byte; }

static inline bool is_one_of(uint8_t byte, const char *set) {
    for (; *set; set++)
        if (byte == (uint8_t)*set) return true;
    return false;
}

static inline bool has_at(Text text, Position i, const char *literal) {
    for (; *literal; literal++, i++)
        if (at(text, i) != (uint8_t)*literal) return false;
    return true;
}

/* The digits of a code are shielded: they become bytes that UTF-8 never uses, which no rule for values matches. */
enum { SHIELDED_ZERO = 0xF6 };

static inline bool is_shielded(uint8_t byte) { return byte >= SHIELDED_ZERO; }
static inline uint8_t shield(uint8_t byte) { return is_digit(byte) ? byte - '0' + SHIELDED_ZERO : byte; }
static inline uint8_t unshield(uint8_t byte) { return is_shielded(byte) ? byte - SHIELDED_ZERO + '0' : byte; }
