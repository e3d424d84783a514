/* Cuts texts into words, and remembers each word's pieces in a hash table with linear probing. It holds the GIL. */
#include "module.h"
#include <string.h>

enum { SLOTS = 1 << 16, MOST_WORDS = 3 * SLOTS / 4, LONGEST_WORD = 26, MOST_PIECES = 9 };

typedef struct {
    uint8_t length; /* 0 if the slot is free */
    uint8_t count;
    char word[LONGEST_WORD];
    int32_t pieces[MOST_PIECES];
} Slot; /* It fills one cache line. */

typedef struct {
    PyObject_HEAD
    Slot *slots;
    Py_ssize_t words;
} WordCache;

typedef struct {
    int32_t *pieces;
    Py_ssize_t count;
    Py_ssize_t capacity;
} Output;

static bool append(Output *output, const int32_t *pieces, Py_ssize_t count) {
    if (output->count + count > output->capacity) {
        Py_ssize_t capacity = 2 * (output->count + count) + 4096;
        int32_t *grown = PyMem_Realloc(output->pieces, capacity * sizeof(int32_t));
        if (!grown) return PyErr_NoMemory() != NULL;
        output->pieces = grown;
        output->capacity = capacity;
    }
    for (Py_ssize_t i = 0; i < count; i++) output->pieces[output->count++] = pieces[i];
    return true;
}

/* Returns the word's slot, or the free one where it belongs. The hash is FNV-1a. */
static Slot *slot_of(const WordCache *cache, const char *word, Py_ssize_t length) {
    uint32_t hash = 2166136261u;
    for (Py_ssize_t i = 0; i < length; i++) hash = (hash ^ (uint8_t)word[i]) * 16777619u;
    for (hash ^= hash >> 16;; hash++) {
        Slot *slot = cache->slots + hash % SLOTS;
        if (slot->length == 0 || (slot->length == length && memcmp(slot->word, word, length) == 0)) return slot;
    }
}

static void remember(WordCache *cache, const char *word, Py_ssize_t length, const int32_t *pieces, Py_ssize_t count) {
    if (length > LONGEST_WORD || count > MOST_PIECES) return;
    if (cache->words == MOST_WORDS) {
        memset(cache->slots, 0, SLOTS * sizeof(Slot));
        cache->words = 0;
    }
    Slot *slot = slot_of(cache, word, length);
    cache->words += slot->length == 0;
    slot->length = length;
    slot->count = count;
    memcpy(slot->word, word, length);
    memcpy(slot->pieces, pieces, count * sizeof(int32_t));
}

static bool append_word(WordCache *cache, PyObject *tokenise, const char *word, Py_ssize_t length, Output *output) {
    if (length <= LONGEST_WORD) {
        const Slot *slot = slot_of(cache, word, length);
        if (slot->length) return append(output, slot->pieces, slot->count);
    }
    /* Another thread may use the cache during this call, so no slot is kept across it. */
    PyObject *result = PyObject_CallFunction(tokenise, "s#", word, length);
    char *bytes;
    Py_ssize_t size;
    bool is_read = result && PyBytes_AsStringAndSize(result, &bytes, &size) == 0;
    if (is_read) {
        remember(cache, word, length, (const int32_t *)bytes, size / 4);
        is_read = append(output, (const int32_t *)bytes, size / 4);
    }
    Py_XDECREF(result);
    return is_read;
}

static inline bool is_space(uint8_t byte) { return byte <= ' ' || byte == 0x7F; }
static inline bool is_digit(uint8_t byte) { return byte >= '0' && byte <= '9'; }
static inline bool is_letter(uint8_t byte) { return byte >= 0x80 || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'); }

static Py_ssize_t word_end(const char *text, Py_ssize_t start, Py_ssize_t length) {
    Py_ssize_t end = start + 1;
    if (is_letter(text[start])) {
        while (end < length && is_letter(text[end])) end++;
    } else if (is_digit(text[start]) && end < length && is_digit(text[end])) {
        end++;
    }
    return end;
}

typedef struct {
    PyObject *tokenise;
    Py_ssize_t room;
    Py_ssize_t most_bytes;
} Reading;

static bool append_text(WordCache *cache, const Reading *reading, PyObject *object, Output *output, bool *is_cut) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(object, &length);
    if (!text) return false;
    *is_cut = length > reading->most_bytes;
    if (*is_cut) {
        length = reading->most_bytes;
        while (length > 0 && ((uint8_t)text[length] & 0xC0) == 0x80) length--; /* back to a character's start */
    }
    Py_ssize_t limit = output->count + reading->room;
    for (Py_ssize_t start = 0; start < length;) {
        Py_ssize_t end = word_end(text, start, length);
        if (!is_space(text[start]) && !append_word(cache, reading->tokenise, text + start, end - start, output))
            return false;
        if (output->count > limit) {
            output->count = limit;
            *is_cut = true;
            break;
        }
        start = end;
    }
    return true;
}

static PyObject *read_texts(PyObject *self, PyObject *args) {
    PyObject *texts;
    Reading reading;
    Py_buffer counts, truncated;
    if (!PyArg_ParseTuple(
            args, "O!Onnw*w*", &PyTuple_Type, &texts, &reading.tokenise, &reading.room, &reading.most_bytes, &counts,
            &truncated
        ))
        return NULL;
    Py_ssize_t size = PyTuple_Size(texts);
    bool is_read = counts.len == 8 * size && truncated.len == size && reading.room >= 0 && reading.most_bytes >= 0;
    if (!is_read) PyErr_SetString(PyExc_ValueError, "the buffers need an item for each text");
    Output output = {0};
    for (Py_ssize_t i = 0; is_read && i < size; i++) {
        Py_ssize_t before = output.count;
        is_read = append_text((WordCache *)self, &reading, PyTuple_GetItem(texts, i), &output, (bool *)truncated.buf + i);
        ((int64_t *)counts.buf)[i] = output.count - before;
    }
    PyObject *pieces = is_read ? PyBytes_FromStringAndSize((char *)output.pieces, output.count * sizeof(int32_t)) : NULL;
    PyMem_Free(output.pieces);
    PyBuffer_Release(&counts);
    PyBuffer_Release(&truncated);
    return pieces;
}

static PyObject *new_cache(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    WordCache *cache = (WordCache *)PyType_GenericAlloc(type, 0);
    if (cache && !(cache->slots = PyMem_Calloc(SLOTS, sizeof(Slot)))) {
        Py_DECREF(cache);
        return PyErr_NoMemory();
    }
    return (PyObject *)cache;
}

static void free_cache(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyMem_Free(((WordCache *)self)->slots);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {{"read", read_texts, METH_VARARGS, NULL}, {0}};
static PyType_Slot type_slots[] = {{Py_tp_new, new_cache}, {Py_tp_dealloc, free_cache}, {Py_tp_methods, methods}, {0}};

PyType_Spec word_cache_spec = {
    "riparian.kernels.student._native.WordCache", sizeof(WordCache), 0, Py_TPFLAGS_DEFAULT, type_slots
};
