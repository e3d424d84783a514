/* A table of fixed size that remembers what a rule for codes has found. The GIL guards it.

   The key is the rule and all that it can read, less the digits whose values no rule tests. Equal keys therefore give
   equal findings, and the table changes no result. log_codes.py states what this demands of a rule. */
#pragma once

#include "text.h"

enum {
    LOOKBEHIND_BYTES = 16, /* No rule reads further back from where it is tried. */
    KEY_BYTES = 192,
    MEMO_SLOTS = 2048,
    MOST_CODES = 2, /* in one match */
};

typedef struct {
    Position start, end;
} Span;

/* The positions in a finding count from where the rule was tried. */
typedef struct {
    Position end; /* of the match, or NO_MATCH */
    int count;
    Span codes[MOST_CODES];
} Finding;

typedef struct {
    const void *rule;
    Position start, size;     /* where in `bytes` the rule is tried, and where the text ends */
    uint8_t bytes[KEY_BYTES]; /* 0 after the text's end */
} MemoKey;

typedef struct {
    MemoKey key;
    Finding finding;
} MemoSlot;

typedef struct {
    MemoSlot slots[MEMO_SLOTS];
} Memo;

/* Returns false if the rest of the text is too long for a key. */
bool make_memo_key(MemoKey *key, const void *rule, Text text, Position start);

/* Returns the one slot that may hold a key. A new key takes the slot from an old one. */
MemoSlot *memo_slot(Memo *memo, const MemoKey *key);

bool slot_holds(const MemoSlot *slot, const MemoKey *key);
