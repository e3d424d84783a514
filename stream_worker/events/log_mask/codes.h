/* The search for codes. Its rules are the regular expressions of log_codes.py. */
#pragma once

#include <Python.h>

#include "text.h"

typedef struct CodeRules CodeRules;

/* Takes the arguments of `code_rules` in _log_mask.pyi. Returns NULL with an exception if they are wrong. */
CodeRules *code_rules_create(PyObject *args);
void code_rules_free(CodeRules *rules);

/* Writes `data`, which is a bytes object, with the digits of its codes shielded. Returns false with an exception. */
bool shield_codes(CodeRules *rules, PyObject *data, uint8_t *out);

static inline Text text_of_bytes(PyObject *data) {
    return (Text){(const uint8_t *)PyBytes_AsString(data), PyBytes_Size(data)};
}
