#include "memo.h"

#include <string.h>

/* The rules test the value of a digit only in a number of up to three digits, in an escape such as #011, and in a
   hex code. Of any other number they see only the length. */
static bool value_may_matter(Text text, Position start, Position end) {
    return end - start <= 3 || at(text, start - 1) == '#' || is_letter(at(text, start - 1));
}

bool make_memo_key(MemoKey *key, const void *rule, Text text, Position start) {
    Position first = start > LOOKBEHIND_BYTES ? start - LOOKBEHIND_BYTES : 0;
    if (text.size - first > KEY_BYTES) return false;
    *key = (MemoKey){.rule = rule, .start = start - first, .size = text.size - first};
    memcpy(key->bytes, text.bytes + first, key->size);
    for (Position i = first; i < start; i++) /* No lookbehind tells one digit from another. */
        if (is_digit(at(text, i))) key->bytes[i - first] = '0';
    for (Position i = start; i < text.size; i++) {
        Position number = i;
        while (is_digit(at(text, i))) i++;
        if (!value_may_matter(text, number, i)) memset(key->bytes + (number - first), '0', i - number);
    }
    return true;
}

MemoSlot *memo_slot(Memo *memo, const MemoKey *key) {
    _Static_assert(KEY_BYTES % sizeof(uint64_t) == 0, "the hash reads whole words");
    uint64_t hash = (uintptr_t)key->rule + (uint64_t)key->start, word;
    for (Position i = 0; i < key->size; i += sizeof word) {
        memcpy(&word, key->bytes + i, sizeof word);
        hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
        hash ^= hash >> 32;
    }
    return &memo->slots[(hash >> 20) % MEMO_SLOTS];
}

bool slot_holds(const MemoSlot *slot, const MemoKey *key) {
    return slot->key.rule == key->rule && slot->key.start == key->start && slot->key.size == key->size &&
           memcmp(slot->key.bytes, key->bytes, key->size) == 0;
}
