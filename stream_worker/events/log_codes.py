"""Finds the status, exit and error codes in a text, which the `log` mask keeps.

A number is a code because of what stands beside it: a name, as in `exit code 137`, or the other fields of an access
log. A rule reads a bounded number of words from where it is tried, so the time is linear in the text.
"""

import functools
import re
import string
from collections.abc import Iterator

# The rules below are written with these names.
_PARTS = {
    # What separates a name from its value. The value of ASSIGN is a code whatever word follows it.
    "LINK": r"(?: ASSIGN | QUOTE? (?: [ ]?: | [ ](?:is|was|of|->) )? (?:[ \t]|\#011){0,4} [(\[\#]? QUOTE? )",
    "ASSIGN": r"(?: QUOTE? [ ]? (?:==?|=>) [ ]? QUOTE? | QUOTE [ ]?:[ ]? QUOTE? )",
    "QUOTE": r"""(?: \\{0,3}["'] )""",
    # These stand before a name. `httpStatus` has the word `status`, and `source` hasn't the word `rc`.
    "WORD_START": r"(?: (?<![a-z]) | (?-i: (?<=[a-z])(?=[A-Z]) ) )",
    "JOIN": r"[ _.-]?",
    # Values. A number that goes on, as a time, an address or an id does, is no code.
    "ANY_CODE": r"(?: HEX_CODE | -?\d{1,10} | LETTER_CODE ) END",
    "SHORT_CODE": r"(?: HEX_CODE | -\d{1,10} | \d{1,5} | LETTER_CODE ) END",
    "NEGATIVE_CODE": r"(?: -\d{1,5} | 0x[8c][\da-f]{7} ) END",
    "HEX_CODE": r"0x[\da-f]{1,8}",
    "LETTER_CODE": r"(?-i: [A-Z]{1,4} [_-]? \d{3,5} )",
    "HTTP_STATUS": r"(?: 10[01] | 20[0-7] | 30[0-8] | 4[0-29]\d | 431 | 444 | 451 | 46[03] | 5[0-3]\d | 599 ) END",
    "END": r"(?! [\w%] | [.,:/-]\d | \#(?!01[125])\d | -[\da-f]{4}\b )",
    # These stand after a number. A word that has a value of its own, as in `200 bytes=512`, isn't the number's unit.
    "NO_COUNT": r"(?! [ ] (?: UNIT | (?:out[ ])?of(?=[ ]\d) | PLURAL ) \b (?! [=:_] | (?<!of)[ ]\d{1,12}(?!\w) ) )",
    "UNIT": r"(?: [mnu]?s | m?sec | min | [kmgt]?i?b | bytes | dbm? | percent )",
    "PLURAL": r"(?-i: (?!was|has|does|occurs|means) [a-z]{1,20}[a-hj-rtv-z]s )",
    "NO_NOUN": r"""(?! [ ] (?! (?: for|from|in|after|on|at|to|while|when|with|and|but|instead|because|during
        |error|status|response|exit|not|ok|[a-z]{2,12}ing ) \b ) (?-i:[a-z]{1,30}) \b (?![=:]) ) NO_COUNT""",
    "METHOD": r"(?-i: GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|CONNECT|TRACE|PROPFIND )",
}


def _rule(pattern: str) -> re.Pattern[bytes]:
    """Compiles a verbose pattern that ignores case. Each of its groups is a code."""
    return re.compile(_expanded(pattern).encode(), re.VERBOSE | re.IGNORECASE)


def _expanded(pattern: str) -> str:
    return re.sub("|".join(_PARTS), lambda name: _expanded(_PARTS[name[0]]), pattern)


def _after(*words: str) -> str:
    """Returns a pattern for the place after one of these words and at most one separator."""
    return "(?:" + "|".join(f"(?<={word})|(?<={word}[ _.-])" for word in words) + ")"


_OF_AN_OUTCOME = _after(
    *("status", "exit", "error", "err", "return", "ret", "response", "resp", "result", "reason", "reply", "fault"),
    *("failure", "exception", "close", "http", "rpc", "smtp", "sql", "with"),
)
_OF_A_THING = _after(
    *("zip", "postal", "post", "area", "country", "city", "bank", "branch", "sort", "product", "item", "promo"),
    *("coupon", "discount", "verification", "confirmation", "security", "access", "auth", "login", "otp", "pin"),
    *("sms", "your", "key", "hash", "version", "source", "of"),
)

# Each of these rules is tried only where its stem is, which most lines lack. Looking for a stem takes a
# fraction of the time of a search with a rule.
_RULES_BY_STEM = {
    "status": _rule(r"status (?: ASSIGN (SHORT_CODE) | LINK (SHORT_CODE) NO_COUNT )"),
    "code": _rule(rf"""
          {_OF_AN_OUTCOME} code LINK (ANY_CODE)
        | (?<![\w-]) (?!{_OF_A_THING}) code
          (?: (?=QUOTE?[ ]?[=:]) LINK (SHORT_CODE) | [ ] ( (?: HEX_CODE | -?\d{{1,4}} ) END ) ) NO_COUNT
        """),
    "err": _rule(r"""
          (?: errno | err(?:or)? JOIN (?:no\.?|num|number|level) ) LINK (SHORT_CODE)
        | err(?:or)? ASSIGN (SHORT_CODE)
        | err(?:or)? [_-] (\d{3,5} END)
        # After a log level comes a process's or a thread's number, as in `ERROR 812 --- [main]`.
        | (?-i:ERR(?:OR)?) (?: :?[ ] (HEX_CODE END | LETTER_CODE(?=:)) | [ ] (\d{1,5}) (?= :[ ] | [ ]\(\w{5}\) )
                             | [ ] (\d{1,5}) $ | :[ ] (-?\d{1,5} END) NO_NOUN
                             | [ ] (?=[45]) (HTTP_STATUS) (?=[ ][a-z]{1,20}(?:[ ]|$)) NO_COUNT )
        | (?-i:[Ee]rr(?:or)?) (?!:?[ ]\[) LINK (SHORT_CODE) (?![ ]---) (?: NO_NOUN | (?<!\D\d) NO_COUNT )
        | error \D{1,60}? (0x (?:800[47f]|c000) [\da-f]{4} END)     # Windows's codes, which few addresses equal
        """),
    "exit": _rule(r"""
        WORD_START exit (?:ed|ing)? (?: (?:[ ]\w{2,12}ly)? [ ]with )? (?: JOIN val(?:ue)? )?
        LINK ( (?: HEX_CODE | -?\d{1,3} ) END ) NO_NOUN
        """),
    "sig": _rule(r"WORD_START sig (?:nal)? (?: JOIN (?:no|num|number) )? LINK ( (?:[1-5]?\d|6[0-4]) END ) NO_COUNT"),
    "rc": _rule(r"WORD_START rc (?= QUOTE?[ ]?[=:] | [ ] ) LINK (SHORT_CODE) NO_COUNT"),
    "ret": _rule(r"""
        WORD_START (?: ret (?=QUOTE?[ ]?[=:]) | ret(?:urn)? JOIN val(?:ue)? | return(?:ed|s|ing) (?:[ ](?:with|an?))? )
        LINK ( (?: HEX_CODE | -\d{1,10} | \d{1,3} ) END ) NO_NOUN
        """),
    "respon": _rule(r"respon (?: se | d(?:ed|ing) (?:[ ]with)? (?:[ ]an?)? ) LINK (HTTP_STATUS) NO_NOUN"),
    "result": _rule(r"(?<=h) result LINK (ANY_CODE) | result LINK (HTTP_STATUS | NEGATIVE_CODE) NO_NOUN"),
    "fail": _rule(r"""
        fail(?:ed|ure) (?: [ ]with LINK (SHORT_CODE) NO_NOUN
                         | LINK (NEGATIVE_CODE) | :[ ] (?=[45]) (HTTP_STATUS) NO_NOUN
                         | [ ]\( (\d{1,3}) :[ ] )       # nginx's errno
        """),
    "sql": _rule(r"sql JOIN state LINK ( (?-i:[\dA-Z]{5}) END )"),
    "http": _rule(r"""
        https? (?: /\d(?:\.\d)? QUOTE? ,? [ \t] QUOTE? (\d{3} END) | (?: [_-] | LINK ) (HTTP_STATUS) NO_COUNT )
        """),
    "hr=": _rule(r"WORD_START hr= (HEX_CODE END)"),
    "dsn=": _rule(r"dsn= ([245]\.\d{1,3}\.\d{1,3} END)"),
    "said:": _rule(r"said:[ ] ([45]\d\d) [ -] ([45]\.\d{1,3}\.\d{1,3} END)?"),  # a mail server's reply
    **dict.fromkeys(("ora-", "tns-"), _rule(r"WORD_START (?-i:ORA|TNS) - (\d{5} END)")),  # Oracle
}

# These three are for a number that has no name but may be an HTTP status, as in an access log.
_BEFORE_ITS_CONTEXT = _rule(r"""
    (HTTP_STATUS) (?:
          [ :-]{1,3} (?: (?-i:OK) | (?:Created|Accepted|Found) (?![ ]\w) | (?:No|Partial)[ ]Content
            | Moved[ ](?:Perm|Temp)\w{1,8} | See[ ]Other | Not[ ](?:Modified|Found|Allowed|Acceptable|Implemented)
            | (?:Temporary|Permanent)[ ]Redirect | Bad[ ](?:Request|Gateway) | Unauthorized | Forbidden | Conflict
            | Method[ ]Not | (?:Request|Gateway)[ ]Time-?out | (?:Payload|Content|Request[ ]Entity)[ ]Too | Gone
            | Unprocessable | Too[ ]Many[ ]Requests | (?:Internal|Client|Server)[ ](?:Server[ ])?Error
            | Service[ ](?:Temporarily[ ])?Unavailable | Switching[ ]Protocols | Precondition[ ]Failed ) \b
        | [ ] (?:response|status) (?! [\w=:] | [ ]\w{1,20}s\b | [ ]\d )
        | [ ] METHOD [ ] /                                              # Tornado
        | [ ] (?:(\d{3})|-) [ ]\d{1,12} [ ]\d{1,12} [ ]"METHOD          # AWS's load balancers
        | [ ]\| [ ]{1,16} [\d.]{1,16} [^\s|]{1,3} [ ]\|                 # Gin
    )""")
_AFTER_A_PATH = _rule(r"""
    METHOD [ \t"|]{1,8} (?:[\w.-]{1,255}+\t)? (?: / | \w{2,5}:// | [\w.-]{1,255}+:\d ) \S{0,1024}+
    # Fields may come between the path and the status. After a word or a name, a number is that word's.
    (?: [ \t]{1,8} (?![(\[]?HTTP_STATUS) (?! [a-z_]{1,30}+ [=:]? [ \t] [(\[]? \d{1,12} (?![\d.]) ) \S{1,512}+ ){0,10}+
    [ \t]{1,8} [(\[]? (HTTP_STATUS) NO_COUNT
    """)
_AFTER_OTHER_FIELDS = _rule(r"""
    (?: \] [ ] " [^"\n]*+ " [ ]                                 # the common log format, whatever the request was
      | / -?\d{1,9} / -?\d{1,9} / -?\d{1,9} / \+?\d{1,9} [ ]    # HAProxy
      | (?-i: TCP_[A-Z_]{3,30} | NONE[A-Z_]{0,12} ) /           # Squid
      | (?-i: Completed [ ] (?= \d{3} (?:[ ][A-Z]|[ ]{1,2}in\b) ) )     # Rails and Spring
      | (?-i: got | Got | received | Received ) (?:[ ]an?)? [ ] (?= \d{3} [ ] (?:from|error)\b )
    ) (HTTP_STATUS)
    """)

_BARE_STATUS = re.compile(_expanded(r"[ ] (?=[1-5]\d\d) HTTP_STATUS").encode(), re.VERBOSE)
_SIMPLIFY = bytes.maketrans(f"{string.ascii_uppercase}\t/[(|".encode(), f"{string.ascii_lowercase}     ".encode())


def code_spans(data: bytes) -> set[tuple[int, int]]:
    """Returns the start and the end of each code."""
    simplified = data.translate(_SIMPLIFY)
    spans: set[tuple[int, int]] = set()
    find_stems = _remembered_stems if len(data) <= _REMEMBERED_BYTES else _stems
    for stem, rule in find_stems(simplified.translate(None, b"0123456789")):
        start = -1
        while (start := simplified.find(stem, start + 1)) >= 0:
            if match := rule.match(data, start):
                spans.update(_groups(match))
    spaced = b" " + simplified
    if _BARE_STATUS.search(spaced):
        numbers = [(number.start(), number.end() - 1) for number in _BARE_STATUS.finditer(spaced)]
        if unnamed := [number for number in numbers if number not in spans]:
            for match in _unnamed_statuses(data, unnamed):
                spans.update(_groups(match))
    return spans


def _stems(lowered: bytes) -> list[tuple[bytes, re.Pattern[bytes]]]:
    """Returns the stems that the text has, with their rules."""
    text = lowered.decode("latin-1")  # `in` is faster on text than on bytes.
    return [(stem.encode(), rule) for stem, rule in _RULES_BY_STEM.items() if stem in text]


# Without their digits, most lines of a log have come before.
_remembered_stems = functools.lru_cache(maxsize=2048)(_stems)
_REMEMBERED_BYTES = 1024


def _unnamed_statuses(data: bytes, numbers: list[tuple[int, int]]) -> Iterator[re.Match[bytes]]:
    """Yields the matches that show some of these numbers to be HTTP statuses."""
    yield from _AFTER_A_PATH.finditer(data)
    for start, _ in numbers:
        if match := _BEFORE_ITS_CONTEXT.match(data, start):
            yield match
    yield from _AFTER_OTHER_FIELDS.finditer(data)


def _groups(match: re.Match[bytes]) -> list[tuple[int, int]]:
    return [match.span(group) for group, code in enumerate(match.groups(), 1) if code]
