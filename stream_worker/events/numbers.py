"""Reads a number as programs, spreadsheets and banks write it: 1200.5, $1,200.50, 1.200,50 € or (18.20)."""

import re

_LONGEST = 100  # in characters
_LARGEST = 1e100  # Within this, no sum can overflow.
_PLAIN = re.compile(r"\s*+[+-]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]+|)\s*+")
_TRUTHS = {"true": 1.0, "false": 0.0}

_CODES = (
    "AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PLN|RON|"
    "RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_CURRENCY = re.compile(rf"[A-Z]{{0,2}}[$£¥\u20a0-\u20bf]|{_CODES}|kr\.?|Fr\.|zł|Kč|Ft")
_SIGNED = re.compile(r"\((?P<debit>[^()+-]+)\)|(?P<trailing>[^()+-]+)-|(?P<sign>[+-]?)\s*(?P<unsigned>.+)")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("9") + 1)} | {0xFFE5: ord("¥")}
_MINUS_SIGNS = dict.fromkeys(map(ord, "\u2212\u2013"), ord("-"))
_GROUP_MARKS = dict.fromkeys(map(ord, "\u00a0\u202f\u2009'\u2019"), ord(" "))
_SPELLINGS = _FULL_WIDTH | _MINUS_SIGNS | _GROUP_MARKS
# In these numbers, the only mark may be a thousands separator or a decimal mark.
_TWO_WAYS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_MARK_AND_THREE_DIGITS = re.compile(r"[.,][0-9][0-9][0-9]")  # This is quicker to search for.
# India groups digits in twos before the last three.
_WHOLE = r"[0-9]*|[1-9][0-9]{{0,2}}(?P<group>[ {0}])(?:[0-9]{{2,3}}(?P=group))*[0-9]{{3}}"
_BY_DECIMAL_MARK = {
    mark: re.compile(rf"(?P<whole>{_WHOLE.format(other)})(?:[{mark}](?P<rest>[0-9]+(?:[eE][+-]?[0-9]+)?))?")
    for mark, other in (".,", ",.")
}


def read_number(value: object, decimal: str | None = None) -> float | None:
    """Returns a field as a number, or None.

    `decimal` is the task's decimal mark, and settles a text that has two readings. Without it, a bare 1.200 is read as
    programs write it, and any other such text is None.
    """
    if not isinstance(value, str):
        return plain_number(value)
    if len(value) > _LONGEST:
        return None
    if _PLAIN.fullmatch(value) and not (decimal == "," and has_two_readings(value)):
        number = float(value)
        return number if abs(number) <= _LARGEST else None
    if (truth := _TRUTHS.get(value.strip().lower())) is not None:
        return truth
    sign, digits = _sign_and_digits(value)
    marks = (decimal or "") if _TWO_WAYS.fullmatch(digits) else ".,"
    for mark in marks:
        if digits and (found := _BY_DECIMAL_MARK[mark].fullmatch(digits)):
            return plain_number(float(f"{sign}{re.sub('[ .,]', '', found['whole'])}.{found['rest'] or 0}"))
    return None


def plain_number(value: object) -> float | None:
    """Returns a number, or a text that is one as programs write it, as a float. Anything else is None."""
    if isinstance(value, str):
        if len(value) > _LONGEST or not _PLAIN.fullmatch(value):
            return None
        value = float(value)
    if isinstance(value, (float, int)) and abs(value) <= _LARGEST:
        return float(value)
    return None


def has_two_readings(value: object) -> bool:
    """Returns whether a field is a text such as 4.000 or $1,200, whose value depends on the decimal mark."""
    if not isinstance(value, str) or len(value) > _LONGEST or not _MARK_AND_THREE_DIGITS.search(value):
        return False
    return bool(_TWO_WAYS.search(value) and _TWO_WAYS.fullmatch(_sign_and_digits(value)[1]))


def has_decimal_comma(text: str) -> bool:
    """Returns whether a text is a number whose comma can only be a decimal mark."""
    return (
        read_number(text) is not None and not _BY_DECIMAL_MARK["."].fullmatch(_sign_and_digits(text)[1]) and "," in text
    )


def two_readings(text: str, field: str) -> str:
    """Returns the message for a number that has two readings."""
    with_comma, with_point = read_number(text, ","), read_number(text, ".")
    return (
        f'"{text.strip()}" in "{field}" can be read in two ways. Under [input], set decimal = "," if it is '
        f'{with_comma:g}, or decimal = "." if it is {with_point:g}.'
    )


def _sign_and_digits(text: str) -> tuple[str, str]:
    """Returns a number's sign, and the rest of it without its currency. Accounts write -5 as (5) or 5- too."""
    found = _SIGNED.fullmatch(_CURRENCY.sub("", text.translate(_SPELLINGS), count=1).strip())
    if found is None:
        return "", ""
    if found["unsigned"] is not None:
        return found["sign"], found["unsigned"]
    return "-", (found["debit"] or found["trailing"]).strip()
