/* The rules that find colour codes and values. They need no Python. */
#pragma once

#include "text.h"

enum { MARK = '#' };

bool may_have_colour_codes(Text text);

/* Writes the text without its colour codes, and returns the new size. `out` has room for the text. */
Position remove_colour_codes(Text text, uint8_t *out);

/* Writes the text with one mark for each run of values, and with its codes unshielded. Returns the new size.
   `out` and `spare` each have room for the text. */
Position hide_values(Text text, uint8_t *out, uint8_t *spare);
