"""A mask makes lines of one kind equal, keeps their words, and changes only with its version."""

import copy
import hashlib
import ipaddress
import random
import re
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian.schemas.input import Mask
from riparian.stream_worker.events.masking import PATTERN_PIECE_BYTES, Masker
from support import log_mask_oracle

LOG = Masker(Mask(preset="log"))

EXAMPLES = [
    # Times
    ("2031-07-09T18:01:47.978Z INFO started", "# INFO started"),
    ("2031-07-09 18:01:47,978 +0200 WARN slow", "# WARN slow"),
    ("[Sun Dec 04 04:47:44 2033] [error] gone", "[#] [error] gone"),
    ("Jun  4 09:15:02 gate sshd[812]: closed", "# gate sshd[#]: closed"),
    ("[10/Oct/2030:13:55:36 -0700] GET", "[#] GET"),
    ("due Wednesday, September 3, 2031 9:30 PM sharp", "due # sharp"),
    ("since 4 May and 09-JUL-31", "since # and #"),
    # Numbers and ids
    ("took 12.5ms, offset=-3, ratio 1e-9", "took #, offset=#, ratio #"),
    ("block_-77 and block_78 of worker-3", "# and # of worker-#"),
    ("at 0xBEEF or ffffffff in a3f9c", "at # or # in #"),
    ("job abcdefab-cdef-abcd-efab-cdefabcdefab done", "job # done"),
    ("GET /v2/users/81/cart", "GET /#/users/#/cart"),
    # Addresses
    ("from 192.0.2.7:8080 to 198.51.100.0/24", "from # to #"),
    ("peer 2001:db8:a:b:c:d:e:f, fe80::abcd or ::1 left", "peer # or # left"),
    ("peer:[2001:db8::cafe]:443 via ::ffff:192.0.2.1", "peer:[#]:# via #"),
    ("link aa:bb:cc:dd:ee:ff or AA-BB-0C-DD-EE-FF down", "link # or # down"),
    ("mail to first.last+tag@mail.example.org.", "mail to #."),
    # Colour codes
    ("\x1b[1;31mERROR\x1b[0m disk \x1b[Kfull", "ERROR disk full"),
    ("\x1b[0m \x1b[0m", "#"),
    ("#033[31mERROR#033[0m disk", "ERROR disk"),
    (r"\u001b[31mERROR\x1b[0m ^[[1mdisk", "ERROR disk"),
    # Escaped tabs and line breaks
    ("request ended#012ConnectionRefusedError", "request ended ConnectionRefusedError"),
    ("status:#011timeout#015#012#011at Main", "status: timeout at Main"),
    (r"ended\u000aRefused\x09twice\012here", "ended Refused twice here"),
    ("ticket #012 and #01234", "ticket # and #"),
    # Words between separators, and other scripts
    ("20310709-22:15:29:606|Step|3002|changed 35", "#|Step|#|changed #"),
    ("12:add:13:face:14", "#:add:#:face:#"),
    ("18:01:47,978-ERROR-disk full", "#-ERROR-disk full"),
    ("12 may fail, 3 Marks, Decoder 7", "# may fail, # Marks, Decoder #"),
    ("first 1\n2 second", "first #\n# second"),
    ("连接3次失败 café ٣", "连接#次失败 café ٣"),
]

TIME_FORMATS = ["%Y-%m-%dT%H:%M:%S.%fZ", "%a %b %d %H:%M:%S %Y", "%d/%b/%Y:%H:%M:%S", "%A, %d %B %Y %I:%M %p"]


def made_up_values(chance):
    """Returns a value of each kind. Hex digits are mostly letters, so that some groups have no digit."""

    def hexadecimal(length):
        return "".join("abcdefabcdef07"[int(14 * chance.random())] for _ in range(length))

    def below(limit):
        return int(limit * chance.random())  # Only random() is the same in every version of Python.

    time = datetime(2030, 1, 1) + timedelta(seconds=below(10**8))
    groups = [hexadecimal(4) if below(2) else "0" for _ in range(7)]
    return [
        *(time.strftime(time_format) for time_format in TIME_FORMATS),
        str(below(2000) - 1000),
        f"{below(10**6) / 100}ms",
        hexadecimal(12),
        str(uuid.UUID(hexadecimal(32))),
        f"{ipaddress.IPv4Address(below(2**32))}:{below(65536)}",
        str(ipaddress.IPv6Address(":".join([("2abc", "fe80", "fdab")[below(3)], *groups]))),
        ":".join(hexadecimal(2) for _ in range(6)),
        f"{hexadecimal(3)}.{hexadecimal(5)}@example.org",
    ]


@pytest.mark.parametrize(("line", "masked"), EXAMPLES)
def test_the_preset_hides_each_kind_of_value(line, masked):
    assert LOG.text(line) == masked


@pytest.mark.parametrize(
    "line", ["It may rain in May", "Sun is up", "std::vector Db::add", "a decade, defaced", "root@gate: -- ok", "", " "]
)
def test_a_line_without_values_stays(line):
    assert LOG.text(line) == line


@pytest.mark.parametrize("template", ["{}", "got {} again", "a|{}|b", "to=[{}]", 'said "{}".', "at {}: refused"])
def test_lines_that_differ_only_in_values_become_equal(template):
    chance = random.Random(1)
    for _ in range(300):
        for value in made_up_values(chance):
            assert LOG.text(template.format(value)) == template.format("#"), value


def test_the_preset_keeps_its_bits():
    """Released tasks depend on this digest. A preset that gives another needs another version."""
    chance = random.Random(2)
    parts = [*"  .,:/|-_+=@#[\n\té", "::", "ab", "Error", "may", "May", "SUN", "Sept", "PM", "\x1b[32m", "7", "x9"]
    lines = [line for line, _ in EXAMPLES]
    for _ in range(3000):
        choices = parts * 2 + made_up_values(chance)
        lines.append("".join(choices[int(len(choices) * chance.random())] for _ in range(12)))
    digest = hashlib.sha256("\0".join(map(LOG.text, lines)).encode()).hexdigest()
    assert digest == "9edcd78cb759ee88369fc0cec16a81fdf1bd5af71c116c1a2d6fecaa7608fb91"


FRAGMENTS = [
    *"    ..,,:::///---|_+@#[;?^\\\n\t\r\v\0\x1c\x1b\u2003\ud800é语07aefxmK",
    *("::", "ab", "AB:", "c1-", ":ab:cd", "-ab-cd", "fe80:", "fc1a:", "FFab:", "feab:", "1abc:", "ffff:", "abcde"),
    *("deadbeef", "abcdef12", "-abcd", "-abcdefabcdef", "a@b.", "@c-d.e", "_-", "word", "Error", "12", "9:30"),
    *("Dec", "DEC", "dec", "DEc", "Sept", "SEPT", "Septe", "Sun", "Sunday", "WEDNESDAY", "Mayo", " AM", "-PM", " PMs"),
    *("\x1b[", "\x1b[0m", "\x1b[?2:1h", "#033[", "\\u001B[", "\\x1b[", "\\033[1;3K", "\\e[m", "^[[", "#033[0m"),
    *("#011", "#012#015", "#013", "\\012", "\\x0A", "\\x09", "\\u000d", "\\u0008", "#012" * 8, ":ab" * 29),
]


def made_up_line(chance):
    """Returns fragments and values in a row, often with a few characters replaced."""
    parts = chance.choices(FRAGMENTS, k=chance.randrange(12))
    if chance.random() < 0.4:
        parts += chance.sample(made_up_values(chance), 2)
    chance.shuffle(parts)
    characters = list("".join(parts))
    for _ in range(chance.randrange(3) if characters else 0):
        characters[chance.randrange(len(characters))] = chance.choice(["", *FRAGMENTS])
    return "".join(characters)


def test_the_preset_hides_what_its_regular_expressions_hide():
    chance = random.Random(4)
    lines = [made_up_line(chance) for _ in range(20_000)]
    for line, masked in zip(lines, LOG.states(lines), strict=True):
        assert masked == log_mask_oracle.masked(line), line


@pytest.mark.parametrize("unit", ["1 Dec\nrc=7 ", "rc=7 12 ", "1|语", "语7语"])
def test_the_preset_cuts_a_long_text_where_its_regular_expressions_do(unit):
    for shift in range(8):
        text = "x" * shift + unit * (70_000 // len(unit.encode()))
        assert LOG.text(text, "status").split("#") == log_mask_oracle.masked(text, "status").split("#")


def test_a_pattern_that_matches_nothing_leaves_the_presets_result():
    chance = random.Random(5)
    lines = [made_up_line(chance) + chance.choice(["", " rc=7"]) for _ in range(2000)]
    assert Masker(Mask(preset="log", patterns=["absent"])).states(lines) == LOG.states(lines)


@pytest.mark.parametrize("mask", [Mask(preset="log"), Mask(preset="log", patterns=["absent"])])
def test_a_batch_may_mix_strings_and_other_states_and_is_not_changed(mask):
    states = ["500", {"size": "500"}, None, ["404", 7], "", "at 9:30"]
    before = copy.deepcopy(states)
    assert Masker(mask, "status").states(states) == ["500", {"size": "#"}, None, ["404", 7], "", "at #"]
    assert states == before


def test_neither_earlier_lines_nor_other_threads_change_a_result():
    mask = Mask(preset="log", patterns=[r"user \w+"], exceptions=[r"status=\d+"])
    lines = [f"user u{n} {value} status={n}" for n in range(30) for value in made_up_values(random.Random(n))]
    alone = [Masker(mask).text(line) for line in lines]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(Masker(mask).text, reversed(lines))) == alone[::-1]


@given(st.text() | st.text("\x1b[0m 1-:#é\u2003\ud800"))
def test_no_digit_is_left_without_a_word_and_no_text_becomes_blank(text):
    masked = LOG.text(text)
    assert re.search("[A-Za-z]{2}", text) or not re.search("[0-9]", masked)
    assert masked.strip() or not text.strip()


def test_a_state_has_only_its_strings_masked_and_is_not_changed():
    state = {"host1": "web7", "code": 503, "spans": [{"at": "10:02 ok", "share": 0.5}, None, True, ["9"]]}
    before = copy.deepcopy(state)
    assert LOG.state(state) == {"host1": "#", "code": 503, "spans": [{"at": "# ok", "share": 0.5}, None, True, ["#"]]}
    assert state == before


@pytest.mark.parametrize(
    ("mask", "line", "masked"),
    [
        (Mask(patterns=[r"user \w+"]), "é user ann left at 9\x1b[0m", "é # left at 9\x1b[0m"),
        (Mask(patterns=["abc", "(?i)CDE", "x*"]), "-abcde-", "-#-"),
        (Mask(patterns=[r"\w+ \w+"], exceptions=["root"]), "user root, user ann", "#root, #"),
        (Mask(preset="log", patterns=[r"user \w+"]), "9:30 user ann left", "# left"),
        (Mask(preset="log", patterns=["ann"]), "joanna", "jo#a"),
        (Mask(preset="log", exceptions=[r"status=\d+"]), "7 status=\x1b[31m503\x1b[0m 8ms", "# status=503 #"),
        (Mask(preset="log", exceptions=[r"^\d+", "E1", "12"]), "41 52 E123", "41 # E12#"),
        (Mask(patterns=[r"^\C"]), "é", "#\ufffd"),
    ],
)
def test_patterns_hide_more_and_exceptions_win(mask, line, masked):
    assert Masker(mask).text(line) == masked


def test_an_exception_stays_among_any_values():
    masker, chance = Masker(Mask(preset="log", patterns=[r"\w+=\w+"], exceptions=[r"status=\d+"])), random.Random(3)
    for status in range(200, 260):
        for value in made_up_values(chance):
            assert masker.text(f"{value} status={status} {value} by=ann") == f"# status={status} #"


@pytest.mark.parametrize(("pattern", "unit"), [(r"user \w+", "a user annabel\n"), (r"name=\w+", "a name=annabel ")])
def test_a_long_text_is_cut_between_lines_or_words(pattern, unit):
    assert Masker(Mask(patterns=[pattern])).text(unit * 1000) == re.sub(pattern, "#", unit * 1000)


def test_the_preset_masks_a_long_text_as_it_masks_its_lines():
    line = "Sun Dec 04 04:47:44 2033 disk 7 is full\n"
    assert LOG.text(line * 5000) == "# disk # is full\n" * 5000


def test_a_text_full_of_values_takes_little_memory():
    text = "1|" * 200_000
    tracemalloc.start()
    try:
        assert LOG.text(text).count("#|") == 200_000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 30 * len(text)


def test_anchors_mean_the_ends_of_the_text_and_not_of_a_piece():
    assert Masker(Mask(patterns=["^a", "a $"])).text("a " * 5000) == "# " + "a " * 4998 + "#"


def test_a_piece_never_ends_inside_a_character():
    assert Masker(Mask(patterns=["语"])).text("语" * 5000) == "#"


def test_no_search_reads_beyond_its_piece():
    """This is what keeps the time linear for a pattern whose every search would read to the end of the text."""
    masker = Masker(Mask(patterns=["<a*>"]))
    longest, too_long = (f"<{'a' * length}>" for length in (PATTERN_PIECE_BYTES - 2, PATTERN_PIECE_BYTES - 1))
    assert (masker.text(longest), masker.text(too_long)) == ("#", too_long)
