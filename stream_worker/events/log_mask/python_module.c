/* This file defines the extension module. It offers the preset's three steps together, and each alone. */
#include "codes.h"
#include "values.h"

#include <string.h>

#define RULES_CAPSULE "riparian.CodeRules"

enum { PIECE_BYTES = 65536 }; /* A longer text is masked in pieces, and no match crosses from one to the next. */

/* Returns the piece that begins at `start`. It ends after a line break, or else a space, or else a character. */
static Text piece_at(Text text, Position start) {
    Text piece = {text.bytes + start, text.size - start};
    if (piece.size <= PIECE_BYTES) return piece;
    for (const char *separator = "\n "; *separator; separator++)
        for (Position size = PIECE_BYTES; size > 0; size--)
            if (at(piece, size - 1) == *separator) return (Text){piece.bytes, size};
    Position size = PIECE_BYTES;
    while (size > 1 && (at(piece, size) & 0xC0) == 0x80) size--; /* inside a UTF-8 character */
    return (Text){piece.bytes, size};
}

static Position largest_piece(Text text) { return text.size < PIECE_BYTES ? text.size : PIECE_BYTES; }

static PyObject *bytes_of(Text text) { return PyBytes_FromStringAndSize((const char *)text.bytes, text.size); }

/* Returns a new bytes object whose contents the caller writes through `contents`. */
static PyObject *new_bytes(Position size, uint8_t **contents) {
    PyObject *data = PyBytes_FromStringAndSize(NULL, size);
    *contents = data ? (uint8_t *)PyBytes_AsString(data) : NULL;
    return data;
}

/* Step 1: colour codes */

/* Returns the text without the white space around it, or a mark if it is blank. */
static PyObject *stripped_or_mark(Text text) {
    const char *spaces = " \t\n\r\v\f";
    while (is_one_of(at(text, text.size - 1), spaces)) text.size--;
    while (is_one_of(at(text, 0), spaces)) text = (Text){text.bytes + 1, text.size - 1};
    PyObject *decoded = PyUnicode_DecodeUTF8((const char *)text.bytes, text.size, "replace");
    PyObject *is_space = decoded ? PyObject_CallMethod(decoded, "isspace", NULL) : NULL;
    bool is_blank = text.size == 0 || is_space == Py_True;
    PyObject *result = is_space ? bytes_of(is_blank ? (Text){(uint8_t[]){MARK}, 1} : text) : NULL;
    Py_XDECREF(is_space);
    Py_XDECREF(decoded);
    return result;
}

static PyObject *without_colours(PyObject *data) {
    Text text = text_of_bytes(data);
    if (!may_have_colour_codes(text)) return Py_NewRef(data);
    uint8_t *out = PyMem_Malloc(text.size);
    if (!out) return PyErr_NoMemory();
    Position size = remove_colour_codes(text, out);
    PyObject *result = size == text.size ? Py_NewRef(data) : stripped_or_mark((Text){out, size});
    PyMem_Free(out);
    return result;
}

/* Step 2: codes. The rules see each piece after the label, which names the field that holds the text. */

static bool shield_piece(CodeRules *rules, Text label, Text piece, uint8_t *out, uint8_t *spare) {
    uint8_t *contents;
    PyObject *labelled = new_bytes(label.size + piece.size, &contents);
    if (!labelled) return false;
    memcpy(contents, label.bytes, label.size);
    memcpy(contents + label.size, piece.bytes, piece.size);
    bool is_done = shield_codes(rules, labelled, spare);
    memcpy(out, spare + label.size, piece.size);
    Py_DECREF(labelled);
    return is_done;
}

static PyObject *with_codes_shielded(CodeRules *rules, PyObject *data, Text label) {
    Text text = text_of_bytes(data);
    uint8_t *out, *spare = PyMem_Malloc(label.size + largest_piece(text));
    if (!spare) return PyErr_NoMemory();
    PyObject *result = new_bytes(text.size, &out);
    for (Position start = 0; result && start < text.size;) {
        Text piece = piece_at(text, start);
        if (!shield_piece(rules, label, piece, out + start, spare)) Py_CLEAR(result);
        start += piece.size;
    }
    PyMem_Free(spare);
    return result;
}

/* Step 3: values */

static PyObject *with_values_hidden(PyObject *data) {
    Text text = text_of_bytes(data);
    uint8_t *out = PyMem_Malloc(text.size + largest_piece(text));
    if (!out) return PyErr_NoMemory();
    Position size = 0;
    for (Position start = 0; start < text.size;) {
        Text piece = piece_at(text, start);
        size += hide_values(piece, out + size, out + text.size);
        start += piece.size;
    }
    PyObject *result = bytes_of((Text){out, size});
    PyMem_Free(out);
    return result;
}

static PyObject *masked(CodeRules *rules, PyObject *string, Text label) {
    PyObject *data = PyUnicode_AsEncodedString(string, NULL, "replace");
    PyObject *plain = data ? without_colours(data) : NULL;
    Py_XDECREF(data);
    PyObject *shielded = plain ? with_codes_shielded(rules, plain, label) : NULL;
    Py_XDECREF(plain);
    PyObject *hidden = shielded ? with_values_hidden(shielded) : NULL;
    Py_XDECREF(shielded);
    PyObject *result = hidden ? PyUnicode_FromEncodedObject(hidden, NULL, "replace") : NULL;
    Py_XDECREF(hidden);
    return result;
}

/* The module's functions */

static void free_rules(PyObject *capsule) { code_rules_free(PyCapsule_GetPointer(capsule, RULES_CAPSULE)); }

static int parse_rules(PyObject *capsule, void *rules) {
    return (*(CodeRules **)rules = PyCapsule_GetPointer(capsule, RULES_CAPSULE)) != NULL;
}

static PyObject *py_code_rules(PyObject *module, PyObject *args) {
    CodeRules *rules = code_rules_create(args);
    PyObject *capsule = rules ? PyCapsule_New(rules, RULES_CAPSULE, free_rules) : NULL;
    if (rules && !capsule) code_rules_free(rules);
    return capsule;
}

static PyObject *py_remove_colours(PyObject *module, PyObject *args) {
    PyObject *data;
    return PyArg_ParseTuple(args, "S", &data) ? without_colours(data) : NULL;
}

static PyObject *py_shield_codes(PyObject *module, PyObject *args) {
    CodeRules *rules;
    PyObject *data, *label;
    if (!PyArg_ParseTuple(args, "O&SS", parse_rules, &rules, &data, &label)) return NULL;
    return with_codes_shielded(rules, data, text_of_bytes(label));
}

static PyObject *py_hide_values(PyObject *module, PyObject *args) {
    PyObject *data;
    return PyArg_ParseTuple(args, "S", &data) ? with_values_hidden(data) : NULL;
}

static PyObject *py_mask_text(PyObject *module, PyObject *args) {
    CodeRules *rules;
    PyObject *string, *label;
    if (!PyArg_ParseTuple(args, "O&US", parse_rules, &rules, &string, &label)) return NULL;
    return masked(rules, string, text_of_bytes(label));
}

static PyObject *py_mask_states(PyObject *module, PyObject *args) {
    CodeRules *rules;
    PyObject *states, *label, *mask_other;
    if (!PyArg_ParseTuple(args, "O&OSO", parse_rules, &rules, &states, &label, &mask_other)) return NULL;
    PyObject *results = PySequence_List(states);
    for (Py_ssize_t i = 0; results && i < PyList_Size(results); i++) {
        PyObject *state = PyList_GetItem(results, i);
        PyObject *result = PyUnicode_Check(state) ? masked(rules, state, text_of_bytes(label))
                                                  : PyObject_CallFunctionObjArgs(mask_other, state, NULL);
        if (!result || PyList_SetItem(results, i, result)) Py_CLEAR(results);
    }
    return results;
}

static PyMethodDef functions[] = {
    {"code_rules", py_code_rules, METH_VARARGS, NULL},
    {"remove_colours", py_remove_colours, METH_VARARGS, NULL},
    {"shield_codes", py_shield_codes, METH_VARARGS, NULL},
    {"hide_values", py_hide_values, METH_VARARGS, NULL},
    {"mask_text", py_mask_text, METH_VARARGS, NULL},
    {"mask_states", py_mask_states, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "riparian.stream_worker.events._log_mask", NULL, -1,
                                        functions};

PyMODINIT_FUNC PyInit__log_mask(void) { return PyModule_Create(&definition); }
