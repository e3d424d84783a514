"""Finds the status, exit and error codes in a text, which the `log` mask keeps.

A number is a code because of what stands beside it: a name, as in `exit code 137`, or the other fields of an access
log. A rule reads a bounded number of words from where it is tried, so the time is linear in the text.

log_mask/codes.c tries a rule only where it can match, and log_mask/memo.c remembers the result. They rely on this:

- Every match of a rule begins with one of the rule's stems, and has at most two codes.
- A named code has a digit in the 72 bytes from its stem. A status without a name is a number from 100 to 599.
- A lookbehind reads at most 16 bytes, and doesn't tell one digit from another.
- A rule sees only the length of a number of four or more digits, unless that number follows a letter or `#`.
"""

import re

from riparian.stream_worker.events import _log_mask

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "PROPFIND")

# The rules below are written with these names.
_PARTS = {
    # These separate a name from its value. After ASSIGN, a number is a code even if a unit or a noun follows it.
    "LINK": r"(?: ASSIGN | QUOTE? (?: [ ]?: | [ ](?:is|was|of|->) )? (?:[ \t]|\#011){0,4} [(\[\#]? QUOTE? )",
    "ASSIGN": r"(?: QUOTE? [ ]? (?:==?|=>) [ ]? QUOTE? | QUOTE [ ]?:[ ]? QUOTE? )",
    "QUOTE": r"""(?: \\{0,3}["'] )""",
    # These stand before a name. `httpStatus` has the word `status`, and `source` hasn't the word `rc`.
    "WORD_START": r"(?: (?<![a-z]) | (?-i: (?<=[a-z])(?=[A-Z]) ) )",
    "JOIN": r"[ _.-]?",
    # These are values. END refuses a number that is only the start of a time, an address or an id.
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
    "METHOD": f"(?-i: {'|'.join(_METHODS)} )",
}


def _rule(pattern: str) -> re.Pattern[bytes]:
    """Compiles a verbose pattern that ignores case. Each of its groups is a code."""
    return re.compile(_expanded(pattern).encode(), re.VERBOSE | re.IGNORECASE)


def _expanded(pattern: str) -> str:
    return re.sub("|".join(_PARTS), lambda name: _expanded(_PARTS[name[0]]), pattern)


def _after(*words: str) -> str:
    """Returns a pattern for the position after one of these words and at most one separator."""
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

# These rules find a code that has a name. Each is tried only where the text has its stem, in either case.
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
        | error \D{1,60}? (0x (?:800[47f]|c000) [\da-f]{4} END)     # Windows's codes; few addresses begin like them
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

# These three rules find an HTTP status that has no name, as in an access log. They are tried only if a number from
# 100 to 599 stands alone in the text, and none of the rules above has found it.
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
    # Fields may come between the path and the status. A number after a word, as in `size 404`, is no status.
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

# Every match of the last rule begins with one of these stems.
_STARTS_OF_FIELDS = ('] "', *(f"/{start}" for start in "-0123456789"), "TCP_", "NONE", "Completed", "got", "received")


def _begins_word(rule: re.Pattern[bytes]) -> bool:
    """Tells whether a rule begins with WORD_START. Such a rule must have no `|` outside parentheses."""
    return rule.pattern.decode().lstrip().startswith(_PARTS["WORD_START"])


CODE_RULES = _log_mask.code_rules(
    [(stem, _begins_word(rule), rule.match) for stem, rule in _RULES_BY_STEM.items()],
    [(stem, False, _AFTER_A_PATH.match) for stem in _METHODS],
    [(stem, False, _AFTER_OTHER_FIELDS.match) for stem in _STARTS_OF_FIELDS],
    _BEFORE_ITS_CONTEXT.match,
)
