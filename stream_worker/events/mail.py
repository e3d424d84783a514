"""The `mail` mask: what a message's sender wrote, without its HTML and without the thread that it quotes.

The result depends on the text alone, and takes linear time. Any change to it must raise `MAIL_MASK_VERSION`.
"""

import html
import re
from typing import Any

_HTML_DOCUMENT = re.compile(r"\s*+(?:<\?xml[^<>]*+>\s*+)?<(?:!doctype html|html|head|body|meta|style)\b", re.I)
_HTML_PART = re.compile(r"</(?:p|div|span|td|a|b|i|font|blockquote|body|html)>|<br ?/?>", re.I)
_UNSHOWN = re.compile(r"<!--.*?(?:-->|\Z)|<(style|script|title|xml)\b.*?(?:</\1\s*>|\Z)", re.I | re.S)
_TAG = re.compile(r"<(/?)([a-z!?][^\s/<>]*+)[^<>]*+>", re.I)
_BLOCKS = frozenset(["p", "div", "br", "tr", "li", "hr", "table", "pre", "h1", "h2", "h3", "h4", "h5", "h6"])

_LONGEST_HEADING = 300  # in characters, of a line that introduces a quotation
_WROTE = re.compile(
    r"(?:On|Am|Le|El|Il|Op|Em|W dniu) \D*+\d.*\b(?:wrote|schrieb|écrit|escribió|scritto|schreef|escreveu|napisał)\b.*:"
)
_ORIGINAL = re.compile(
    r"-{2,} ?(?:Original Message|Ursprüngliche Nachricht|Message d'origine|Mensaje original) ?-{2,}", re.I
)
_FROM = re.compile(r"\*?(?:From|Von|De|Da|Van|Od) ?:")
_SENT = re.compile(r"\*?(?:Sent|Date|Gesendet|Datum|Envoyé|Enviado|Inviato|Verzonden|Wysłano)(?: el)? ?:")
_SUBJECT = re.compile(r"\*?(?:Subject|Betreff|Objet|Asunto|Oggetto|Onderwerp|Temat) ?:")
_ADDRESS_OR_TIME = re.compile(r"\w@\w|\d:\d\d")
_FORWARDED = re.compile(r"-{2,} ?Forwarded message ?-{2,}|Begin forwarded message:", re.I)


def has_html_document(state: Any) -> bool:
    """Returns whether a state, or one of its fields, is a whole page of HTML."""
    if isinstance(state, str):
        return "<" in state and _HTML_DOCUMENT.match(state) is not None
    if isinstance(state, dict):
        for value in state.values():
            if isinstance(value, str) and "<" in value and _HTML_DOCUMENT.match(value):
                return True
    return False


def own_words(message: str) -> str:
    """Returns what the sender wrote. A message with no words of its own gives all its text."""
    is_html = _HTML_DOCUMENT.match(message) or _HTML_PART.search(message)
    lines = _html_lines(message) if is_html else [line.rstrip() for line in message.splitlines()]
    return "\n".join(_without_thread(lines)).strip() or "\n".join(lines).strip() or "(empty)"


def _html_lines(page: str) -> list[str]:
    """Returns the lines that a reader sees. Those of a block quote begin with ">", as in plain mail."""
    lines: list[str] = []
    pieces: list[str] = []
    depth = 0

    def end_line() -> None:
        if text := " ".join(html.unescape("".join(pieces)).split()):
            lines.append(f"> {text}" if depth else text)
        pieces.clear()

    page = _UNSHOWN.sub("", page)
    position = 0
    for tag in _TAG.finditer(page):
        pieces.append(page[position : tag.start()])
        position = tag.end()
        name = tag[2].lower()
        if name in _BLOCKS:
            end_line()
        elif name == "blockquote":
            end_line()
            depth = max(0, depth - 1) if tag[1] else depth + 1
        elif name in ("td", "th"):
            pieces.append(" ")
    pieces.append(page[position:])
    end_line()
    return lines


def _without_thread(lines: list[str]) -> list[str]:
    """Returns the lines that aren't quoted. A reply may stand above its quotation, below it, or between its parts."""
    own: list[str] = []
    is_after_heading = False
    for index, line in enumerate(lines):
        text = line.strip()[: _LONGEST_HEADING + 1]
        if text.startswith(">"):
            is_after_heading = False
        elif not text:
            if own and own[-1]:
                own.append("")
        elif is_after_heading or _begins_unmarked_thread(text, lines[index + 1 : index + 6], has_reply=bool(own)):
            break  # Nothing marks where this quotation ends.
        elif _FORWARDED.fullmatch(text):
            return own + lines[index:]  # A forwarded message is the content, so it is kept.
        elif _is_heading(text, lines[index + 1 : index + 4]):
            is_after_heading = True
        elif own and text.endswith(":") and _is_heading(f"{own[-1]} {text}", lines[index + 1 : index + 4]):
            own.pop()  # The heading was wrapped.
            is_after_heading = True
        else:
            own.append(line)
    while own and not own[-1].strip("_- "):  # Outlook draws a line above the thread.
        own.pop()
    return own


def _is_heading(text: str, next_lines: list[str]) -> bool:
    """Returns whether a line introduces a quotation. A sender's own line of that form has no address."""
    if len(text) > _LONGEST_HEADING or not text.endswith(":") or _WROTE.fullmatch(text) is None:
        return False
    return _ADDRESS_OR_TIME.search(text) is not None or "".join(next_lines).lstrip().startswith(">")


def _begins_unmarked_thread(text: str, next_lines: list[str], has_reply: bool) -> bool:
    """Returns whether an earlier message's headers begin here. A bank transfer may list "From" and "Date" too."""
    if _ORIGINAL.fullmatch(text):
        return True
    if not has_reply or _FROM.match(text) is None:
        return False
    headers = [line.strip() for line in next_lines]
    return any(map(_SENT.match, headers)) and ("@" in text or any(map(_SUBJECT.match, headers)))
