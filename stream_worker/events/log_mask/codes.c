/* This file finds the few positions at which a rule for codes can match, and tries the rule only there. */
#include "codes.h"

#include <string.h>

#include "memo.h"

enum {
    MOST_STEMS = 32,
    LONGEST_STEM = 15,
    INDEXED_BYTES = 3,
    REACH = 72, /* No rule for a named code reads further from its stem before it needs a digit. */
};

/* A stem is what every match of a rule begins with, in either case. */
typedef struct {
    char lowered[LONGEST_STEM + 1];
    int begins_word;
    PyObject *match; /* the rule's bound method */
} Stem;

typedef struct {
    Stem stems[MOST_STEMS];
    int count;
    uint32_t allowing[INDEXED_BYTES][256]; /* Bit n of [i][byte] is set if stem n allows that byte at offset i. */
} StemIndex;

struct CodeRules {
    StemIndex named, after_a_path, after_other_fields;
    PyObject *before_its_context;
    Memo memo;
};

typedef struct {
    Memo *memo;
    PyObject *data;
    Text text;
    uint8_t *shielded; /* as long as the text */
    bool has_failed;   /* An exception is set, and no further rule is tried. */
} Search;

/* Stems */

static bool add_stem(StemIndex *index, PyObject *entry) {
    const char *letters;
    int begins_word;
    PyObject *match;
    if (!PyArg_Parse(entry, "(spO)", &letters, &begins_word, &match)) return false;
    size_t length = strlen(letters);
    if (length == 0 || length > LONGEST_STEM || index->count == MOST_STEMS) {
        PyErr_Format(PyExc_ValueError, "an index holds %d stems of 1 to %d bytes", MOST_STEMS, LONGEST_STEM);
        return false;
    }
    uint32_t bit = UINT32_C(1) << index->count;
    Stem *stem = &index->stems[index->count++];
    *stem = (Stem){.begins_word = begins_word, .match = Py_NewRef(match)};
    for (size_t i = 0; i < length; i++) stem->lowered[i] = (char)to_lower(letters[i]);
    for (size_t i = 0; i < INDEXED_BYTES; i++)
        for (int byte = 0; byte < 256; byte++)
            if (i >= length || to_lower(byte) == (uint8_t)stem->lowered[i]) index->allowing[i][byte] |= bit;
    return true;
}

static bool add_stems(StemIndex *index, PyObject *list) {
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++)
        if (!add_stem(index, PyList_GetItem(list, i))) return false;
    return true;
}

CodeRules *code_rules_create(PyObject *args) {
    PyObject *named, *after_a_path, *after_other_fields, *before_its_context;
    if (!PyArg_ParseTuple(args, "O!O!O!O", &PyList_Type, &named, &PyList_Type, &after_a_path, &PyList_Type,
                          &after_other_fields, &before_its_context))
        return NULL;
    CodeRules *rules = PyMem_Calloc(1, sizeof *rules);
    if (!rules) return (CodeRules *)PyErr_NoMemory();
    rules->before_its_context = Py_NewRef(before_its_context);
    if (add_stems(&rules->named, named) && add_stems(&rules->after_a_path, after_a_path) &&
        add_stems(&rules->after_other_fields, after_other_fields))
        return rules;
    code_rules_free(rules);
    return NULL;
}

static void release_stems(StemIndex *index) {
    for (int i = 0; i < index->count; i++) Py_DECREF(index->stems[i].match);
}

void code_rules_free(CodeRules *rules) {
    release_stems(&rules->named);
    release_stems(&rules->after_a_path);
    release_stems(&rules->after_other_fields);
    Py_DECREF(rules->before_its_context);
    PyMem_Free(rules);
}

/* This is WORD_START in log_codes.py. */
static bool is_start_of_word(Text text, Position i) {
    return !is_letter(at(text, i - 1)) || (is_lower(at(text, i - 1)) && is_upper(at(text, i)));
}

static bool has_stem_at(Text text, Position start, const Stem *stem) {
    for (Position i = 0; stem->lowered[i]; i++)
        if (to_lower(at(text, start + i)) != (uint8_t)stem->lowered[i]) return false;
    return !stem->begins_word || is_start_of_word(text, start);
}

/* Moves `position` to the next stem that begins before `limit`, and returns it. No stem begins with another. */
static const Stem *next_stem(const StemIndex *index, Text text, Position *position, Position limit) {
    for (Position i = *position; i < limit; i++) {
        uint32_t candidates = index->allowing[0][at(text, i)] & index->allowing[1][at(text, i + 1)];
        if (!candidates) continue;
        for (candidates &= index->allowing[2][at(text, i + 2)]; candidates; candidates &= candidates - 1) {
            const Stem *stem = &index->stems[__builtin_ctz(candidates)];
            if (!has_stem_at(text, i, stem)) continue;
            *position = i;
            return stem;
        }
    }
    return NULL;
}

/* Trying a rule */

/* Reads the spans of a match and of its groups. A group that took no part has the span (-1, -1). */
static void read_spans(PyObject *spans, Position origin, Position limit, Finding *finding) {
    for (Py_ssize_t group = 0; group < PyTuple_Size(spans); group++) {
        Py_ssize_t start, end;
        if (!PyArg_ParseTuple(PyTuple_GetItem(spans, group), "nn", &start, &end)) return;
        if (start < 0) continue;
        if (start < origin || end > limit || finding->count == MOST_CODES) {
            PyErr_Format(PyExc_ValueError, "a rule may find %d codes, none of them before its start", MOST_CODES);
            return;
        }
        if (group == 0) finding->end = end - origin;
        else finding->codes[finding->count++] = (Span){start - origin, end - origin};
    }
}

static Finding run_rule(Search *search, PyObject *rule, Position start) {
    Finding finding = {.end = NO_MATCH};
    PyObject *position = PyLong_FromSsize_t(start);
    PyObject *match = position ? PyObject_CallFunctionObjArgs(rule, search->data, position, NULL) : NULL;
    PyObject *spans = match && match != Py_None ? PyObject_GetAttrString(match, "regs") : NULL;
    if (spans) read_spans(spans, start, search->text.size, &finding);
    Py_XDECREF(spans);
    Py_XDECREF(match);
    Py_XDECREF(position);
    search->has_failed = PyErr_Occurred() != NULL;
    return finding;
}

static Finding recall_or_run_rule(Search *search, PyObject *rule, Position start) {
    MemoKey key;
    if (!make_memo_key(&key, rule, search->text, start)) return run_rule(search, rule, start);
    MemoSlot *slot = memo_slot(search->memo, &key);
    if (slot_holds(slot, &key)) return slot->finding;
    Finding finding = run_rule(search, rule, start);
    if (!search->has_failed) *slot = (MemoSlot){key, finding};
    return finding;
}

/* Shields what a rule finds at a position. Returns the end of its match, or NO_MATCH. */
static Position try_rule(Search *search, PyObject *rule, Position start) {
    if (search->has_failed) return NO_MATCH;
    Finding finding = recall_or_run_rule(search, rule, start);
    for (int n = 0; n < finding.count; n++)
        for (Position i = start + finding.codes[n].start; i < start + finding.codes[n].end; i++)
            search->shielded[i] = shield(at(search->text, i));
    return finding.end == NO_MATCH ? NO_MATCH : start + finding.end;
}

/* Codes that have a name */

static bool has_digit_within_reach(Text text, Position start) {
    for (Position i = start; i < start + REACH; i++)
        if (is_digit(at(text, i))) return true;
    return false;
}

static void shield_named_codes(Search *search, const StemIndex *index) {
    const Stem *stem;
    for (Position i = 0; (stem = next_stem(index, search->text, &i, search->text.size)); i++)
        if (has_digit_within_reach(search->text, i)) try_rule(search, stem->match, i);
}

/* Statuses that have no name */

/* Tells whether a number from 100 to 599 stands alone here. Each status that the rules find is such a number. */
static bool is_bare_status(Text text, Position i) {
    if (i > 0 && !is_one_of(at(text, i - 1), " \t/[(|")) return false;
    if (!is_one_of(at(text, i), "12345") || !is_digit(at(text, i + 1)) || !is_digit(at(text, i + 2))) return false;
    return !is_word(at(text, i + 3)) && !(is_one_of(at(text, i + 3), ".,:/-") && is_digit(at(text, i + 4)));
}

/* Tries the rule at each bare status that isn't shielded yet. Returns the last that stays unshielded, or 0. */
static Position shield_statuses_before_context(Search *search, PyObject *rule) {
    Text text = search->text, shielded = {search->shielded, text.size};
    Position last = 0;
    for (Position i = 2; i < text.size; i += 3) { /* A status has three digits, so one of them is at such an i. */
        if (!is_digit(at(shielded, i))) continue;
        Position start = i;
        while (start > i - 2 && is_digit(at(text, start - 1))) start--;
        if (is_bare_status(text, start) && try_rule(search, rule, start) == NO_MATCH) last = start;
    }
    return last;
}

/* Tries a rule as a search would: from left to right, and never inside its own last match. */
static void shield_statuses_after_context(Search *search, const StemIndex *index, Position last_status) {
    const Stem *stem;
    for (Position i = 0; (stem = next_stem(index, search->text, &i, last_status));) {
        Position end = try_rule(search, stem->match, i);
        i = end > i ? end : i + 1;
    }
}

bool shield_codes(CodeRules *rules, PyObject *data, uint8_t *out) {
    Search search = {&rules->memo, data, text_of_bytes(data), out, false};
    memcpy(out, search.text.bytes, search.text.size);
    shield_named_codes(&search, &rules->named);
    Position last_status = shield_statuses_before_context(&search, rules->before_its_context);
    shield_statuses_after_context(&search, &rules->after_a_path, last_status);
    shield_statuses_after_context(&search, &rules->after_other_fields, last_status);
    return !search.has_failed;
}
