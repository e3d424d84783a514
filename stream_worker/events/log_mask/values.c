/* This file finds colour codes, times, numbers, ids and addresses.

   A rule is tried at one position, and returns the end of its match or NO_MATCH. A rule reads a long run of bytes
   only a fixed number of times, so the time is linear in the text. */
#include "values.h"

#include <string.h>

typedef Position (*Rule)(Text text, Position start);
typedef bool (*ByteClass)(uint8_t byte);

static inline Position end_of_run(Text text, Position i, ByteClass is_member) {
    while (is_member(at(text, i))) i++;
    return i;
}

static inline Position start_of_word(Text text, Position i) {
    while (is_word(at(text, i - 1))) i--;
    return i;
}

/* Returns the first position of a byte from `start` on, or the text's size. */
static inline Position find(Text text, Position start, uint8_t byte) {
    const uint8_t *found = start < text.size ? memchr(text.bytes + start, byte, text.size - start) : NULL;
    return found ? found - text.bytes : text.size;
}

static inline bool contains(Text text, uint8_t byte) { return find(text, 0, byte) < text.size; }

/* Colour codes */

static bool is_parameter(uint8_t byte) { return is_digit(byte) || is_one_of(byte, ";:?"); }
static bool is_colour_parameter(uint8_t byte) { return is_digit(byte) || byte == ';'; }

/* Matches the escape character as syslog, JSON or a pager spells it. */
static Position spelled_escape(Text text, Position start) {
    static const char *const spellings[] = {"#033", "\\u001b", "\\u001B", "\\x1b", "\\x1B", "\\033", "\\e", "^["};
    if (!is_one_of(at(text, start), "#\\^")) return NO_MATCH;
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        if (has_at(text, start, spellings[i])) return start + strlen(spellings[i]);
    return NO_MATCH;
}

static Position colour_code(Text text, Position start) {
    if (has_at(text, start, "\x1b[")) {
        Position command = end_of_run(text, start + 2, is_parameter);
        return is_letter(at(text, command)) ? command + 1 : NO_MATCH;
    }
    Position bracket = spelled_escape(text, start);
    if (bracket == NO_MATCH || at(text, bracket) != '[') return NO_MATCH;
    Position command = end_of_run(text, bracket + 1, is_colour_parameter);
    return is_one_of(at(text, command), "mK") ? command + 1 : NO_MATCH;
}

bool may_have_colour_codes(Text text) {
    return contains(text, '\x1b') || contains(text, '\\') || contains(text, '#') || contains(text, '^');
}

Position remove_colour_codes(Text text, uint8_t *out) {
    Position size = 0;
    for (Position i = 0; i < text.size;) {
        Position end = colour_code(text, i);
        if (end == NO_MATCH) out[size++] = at(text, i++);
        else i = end;
    }
    return size;
}

/* Escaped tabs and line breaks */

static Position escaped_space(Text text, Position i) {
    if (!is_one_of(at(text, i), "#\\")) return NO_MATCH;
    if (has_at(text, i + 1, "01") && is_one_of(at(text, i + 3), "125")) return i + 4;
    if (has_at(text, i, "\\x0") && is_one_of(at(text, i + 3), "9aAdD")) return i + 4;
    if (has_at(text, i, "\\u000") && is_one_of(at(text, i + 5), "9aAdD")) return i + 6;
    return NO_MATCH;
}

/* Matches up to eight escapes before a word, which their digits would otherwise hide. */
static Position escaped_spaces_before_word(Text text, Position i) {
    for (int count = 0; count < 8; count++) {
        if ((i = escaped_space(text, i)) == NO_MATCH) break;
        if (is_letter(at(text, i)) || at(text, i) == '_') return i;
    }
    return NO_MATCH;
}

/* Ids and addresses. From here on, the rules read a text in which every digit is 0. */

static bool is_hex_letter(uint8_t byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'f'; }
static bool is_hex(uint8_t byte) { return byte == '0' || is_hex_letter(byte); }
static bool is_in_mailbox(uint8_t byte) { return is_word(byte) || is_one_of(byte, ".+-"); }
static bool is_in_label(uint8_t byte) { return is_word(byte) || byte == '-'; }
static bool is_in_domain(uint8_t byte) { return is_in_label(byte) || byte == '.'; }

static inline bool has_hex(Text text, Position start, int count) {
    for (int i = 0; i < count; i++)
        if (!is_hex(at(text, start + i))) return false;
    return true;
}

/* Matches a group of 1 to 4 hex digits that ends a word. */
static Position hex_group(Text text, Position start) {
    Position end = start;
    while (end < start + 4 && is_hex(at(text, end))) end++;
    return end > start && !is_word(at(text, end)) ? end : NO_MATCH;
}

static Position email_address(Text text, Position start) {
    if (is_in_mailbox(at(text, start - 1))) return NO_MATCH;
    Position sign = end_of_run(text, start, is_in_mailbox);
    if (sign == start || at(text, sign) != '@') return NO_MATCH;
    Position dot = end_of_run(text, sign + 1, is_in_label);
    if (dot == sign + 1 || at(text, dot) != '.') return NO_MATCH;
    Position end = end_of_run(text, dot, is_in_domain);
    while (end > dot && !is_word(at(text, end - 1))) end--;
    return end > dot ? end : NO_MATCH;
}

/* The next rules are tried at the separator after an id's first group. The 0 that replaces their match joins that
   group, which becomes a word with a digit and is hidden as one. */

static Position rest_of_uuid(Text text, Position dash) {
    if (at(text, dash + 5) != '-' || at(text, dash + 10) != '-' || at(text, dash + 15) != '-') return NO_MATCH;
    bool has_groups = has_hex(text, dash - 8, 8) && has_hex(text, dash + 1, 4) && has_hex(text, dash + 6, 4) &&
                      has_hex(text, dash + 11, 4) && has_hex(text, dash + 16, 12);
    return has_groups ? dash + 28 : NO_MATCH;
}

/* Matches from 5 to `most` further pairs of hex digits: a MAC address, or a key's fingerprint. */
static inline Position rest_of_hex_pairs(Text text, Position start, int most) {
    uint8_t separator = at(text, start);
    if (at(text, start + 4 * 3) != separator) return NO_MATCH; /* Most times and dates fail here, before any loop. */
    if (is_word(at(text, start - 3)) || !has_hex(text, start - 2, 2)) return NO_MATCH;
    Position end = start;
    int pairs = 0;
    while (pairs < most && at(text, end) == separator && has_hex(text, end + 1, 2) && !is_word(at(text, end + 3))) {
        end += 3;
        pairs++;
    }
    return pairs >= 5 ? end : NO_MATCH;
}

/* The first group of an IPv6 address has four hex digits. It begins with a digit, fc, fd, ff, or fe and a digit. */
static inline bool follows_first_ipv6_group(Text text, Position colon) {
    if (!has_hex(text, colon - 4, 4) || is_word(at(text, colon - 5))) return false;
    uint8_t first = to_lower(at(text, colon - 4)), second = to_lower(at(text, colon - 3));
    if (first != 'f') return first == '0';
    return is_one_of(second, "cdf") || (second == 'e' && at(text, colon - 2) == '0');
}

/* Moves `position` over at most `most` groups that each follow a colon, and returns their number. */
static int skip_ipv6_groups(Text text, Position *position, int most) {
    int groups = 0;
    for (; groups < most && at(text, *position) == ':'; groups++) {
        Position end = hex_group(text, *position + 1);
        if (end == NO_MATCH) break;
        *position = end;
    }
    return groups;
}

static inline Position rest_of_ipv6(Text text, Position colon) {
    if (!follows_first_ipv6_group(text, colon)) return NO_MATCH;
    Position end = colon;
    if (skip_ipv6_groups(text, &end, 7) == 7) return end;
    if (!has_at(text, end, "::")) return NO_MATCH;
    end++;
    if (skip_ipv6_groups(text, &end, 6) > 0) return end;
    return is_word(at(text, end + 1)) ? NO_MATCH : end + 1;
}

/* Matches the start of ::1, or of an IPv4 address within IPv6. */
static inline Position ipv6_without_first_group(Text text, Position colon) {
    if (at(text, colon + 1) != ':' || is_word(at(text, colon - 1)) || at(text, colon - 1) == ':') return NO_MATCH;
    Position digit = has_at(text, colon + 2, "ffff:") ? colon + 7 : colon + 2;
    return at(text, digit) == '0' ? digit + 1 : NO_MATCH;
}

static inline Position id_with_dashes(Text text, Position dash) {
    Position end = rest_of_uuid(text, dash);
    return end != NO_MATCH ? end : rest_of_hex_pairs(text, dash, 5);
}

static inline Position address_with_colons(Text text, Position colon) {
    Position end = rest_of_hex_pairs(text, colon, 31);
    if (end == NO_MATCH) end = rest_of_ipv6(text, colon);
    return end != NO_MATCH ? end : ipv6_without_first_group(text, colon);
}

enum { SHORTEST_HEX_WORD = 8 };

static Position hex_word(Text text, Position start) {
    if (is_word(at(text, start - 1))) return NO_MATCH;
    Position end = end_of_run(text, start, is_hex);
    return end - start >= SHORTEST_HEX_WORD && !is_word(at(text, end)) ? end : NO_MATCH;
}

/* Tells whether the text may have a hex word without a digit. Reading each window from its end skips most bytes. */
static bool has_run_of_hex_letters(Text text) {
    for (Position start = 0; start + SHORTEST_HEX_WORD <= text.size;) {
        Position i = start + SHORTEST_HEX_WORD - 1;
        while (i >= start && is_hex_letter(at(text, i))) i--;
        if (i < start) return true;
        start = i + 1;
    }
    return false;
}

/* Words with a digit, and the parts of a date around them */

enum { LONGEST_DATE_NAME = 9 };

/* Tells whether a word is a month or a weekday: whole or in three letters, and capitalised or in capitals. */
static bool is_date_name(Text text, Position start, Position end) {
    static const char names[][LONGEST_DATE_NAME + 1] = {
        "January", "February", "March", "April", "May", "June", "July", "August", "September", "Sept", "October",
        "November", "December", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday",
    };
    Position length = end - start;
    if (length < 3 || length > LONGEST_DATE_NAME || !is_one_of(at(text, start), "JFMASONDTW")) return false;
    bool in_capitals = is_upper(at(text, start + 1));
    for (size_t n = 0; n < sizeof names / sizeof *names; n++) {
        const char *name = names[n];
        if (name[0] != at(text, start) || (length > 3 && name[length])) continue;
        Position i = 1;
        while (i < length && at(text, start + i) == (in_capitals ? to_upper(name[i]) : name[i])) i++;
        if (i == length) return true;
    }
    return false;
}

/* Returns the end of the value whose first digit is at `digit`. */
static Position end_of_value(Text text, Position digit) {
    for (Position i = digit + 1; is_one_of(at(text, i), "0 .,:/-"); i++) /* further numbers, as in a time */
        if (at(text, i) == '0') digit = i;
    Position end = end_of_run(text, digit + 1, is_word);

    Position next = end + 1; /* 4 Dec, or 9:30 PM */
    if (!is_one_of(at(text, end), " /-") || !is_upper(at(text, next))) return end;
    Position end_of_next = end_of_run(text, next, is_word);
    bool is_half_of_day = end_of_next == next + 2 && (has_at(text, next, "AM") || has_at(text, next, "PM"));
    return is_half_of_day || is_date_name(text, next, end_of_next) ? end_of_next : end;
}

/* Returns the start of a month or weekday that ends one or two separators before `position`, or else `position`. */
static Position start_of_date_name(Text text, Position position) {
    Position end = position;
    while (end > position - 2 && is_one_of(at(text, end - 1), " ,./-")) end--;
    if (end == position || !is_letter(at(text, end - 1))) return position;
    Position start = start_of_word(text, end);
    return is_date_name(text, start, end) ? start : position;
}

/* Returns the start of the value whose first digit comes just after this text. */
static Position start_of_value(Text before) {
    Position start = start_of_word(before, before.size);
    if (at(before, start - 1) == '-' && at(before, start - 2) != '0' && !is_letter(at(before, start - 2)))
        start = start_of_word(before, start - 1); /* a minus sign, also in block_-7 */
    Position name = start_of_date_name(before, start);
    return name == start ? start : start_of_date_name(before, name); /* Sun Dec 4 */
}

static inline Position run_of_marks(Text text, Position mark) {
    Position end = NO_MATCH;
    for (Position i = mark + 1; is_one_of(at(text, i), "# .,:/+-"); i++)
        if (at(text, i) == MARK) end = i + 1;
    return end;
}

/* The passes. None makes the text longer, so two buffers of its first size are enough. */

typedef struct {
    uint8_t *bytes;
    Position size;
    uint8_t *spare; /* A pass writes here, so that its rule still sees the old text before a match. */
} Draft;

enum { ANY_BYTE = 0 };

static inline Text text_of(const Draft *draft) { return (Text){draft->bytes, draft->size}; }

/* Copies a range of the text to the end of the `size` bytes that a pass has written, and returns the new size. */
static inline Position copy_range(Draft *draft, Position size, Position start, Position end) {
    memcpy(draft->spare + size, draft->bytes + start, end - start);
    return size + (end - start);
}

static inline void finish_pass(Draft *draft, Position size) { *draft = (Draft){draft->spare, size, draft->bytes}; }

/* Replaces each match of a rule with one byte. The rule is tried wherever the text has `first`. */
static inline void replace_matches(Draft *draft, uint8_t first, Rule rule, uint8_t replacement) {
    Text text = text_of(draft);
    Position size = 0, copied = 0, start = 0;
    while ((start = first == ANY_BYTE ? start : find(text, start, first)) < text.size) {
        Position end = rule(text, start);
        if (end == NO_MATCH) {
            start++;
            continue;
        }
        size = copy_range(draft, size, copied, start);
        draft->spare[size++] = replacement;
        copied = start = end;
    }
    if (copied > 0) finish_pass(draft, copy_range(draft, size, copied, text.size));
}

/* Replaces each value that has a digit with one 0. */
static void shorten_values(Draft *draft) {
    Text text = text_of(draft);
    Position size = 0, copied = 0, digit;
    while ((digit = find(text, copied, '0')) < text.size) {
        size = start_of_value((Text){draft->spare, copy_range(draft, size, copied, digit)});
        draft->spare[size++] = '0';
        copied = end_of_value(text, digit);
    }
    finish_pass(draft, copy_range(draft, size, copied, text.size));
}

static inline void replace_digits(Draft draft, uint8_t replacement) {
    for (Position i = 0; i < draft.size; i++) draft.bytes[i] = is_digit(draft.bytes[i]) ? replacement : draft.bytes[i];
}

Position hide_values(Text text, uint8_t *out, uint8_t *spare) {
    Draft draft = {memcpy(out, text.bytes, text.size), text.size, spare};
    if (contains(text, '#') || contains(text, '\\')) replace_matches(&draft, ANY_BYTE, escaped_spaces_before_word, ' ');
    replace_digits(draft, '0');

    /* These values may have words without a digit, so each is replaced with a digit. */
    if (contains(text, '@')) replace_matches(&draft, ANY_BYTE, email_address, '0');
    replace_matches(&draft, '-', id_with_dashes, '0');
    replace_matches(&draft, ':', address_with_colons, '0');
    if (has_run_of_hex_letters(text_of(&draft))) replace_matches(&draft, ANY_BYTE, hex_word, '0');

    shorten_values(&draft);
    replace_digits(draft, MARK);
    replace_matches(&draft, MARK, run_of_marks, MARK);
    for (Position i = 0; i < draft.size; i++) draft.spare[i] = unshield(draft.bytes[i]);
    memmove(out, draft.spare, draft.size);
    return draft.size;
}
