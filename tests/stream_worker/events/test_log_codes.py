"""The `log` mask keeps status, exit and error codes, and no other number."""

import random
import re

import pytest

from riparian.schemas.input import Mask
from riparian.stream_worker.events.masking import Masker
from support import log_mask_oracle

LOG = Masker(Mask(preset="log"))

# What is in braces must stay, and every other digit must go.
WITH_CODES = r"""
192.0.2.7 - - [02/Mar/2026:09:00:01 +0000] "GET /cart HTTP/1.1" {200} 404 "-" "curl/8.5.0"
192.0.2.7 - ann [02/Mar/2026:09:00:01 +0000] "POST /a/500?b=404 HTTP/2.0" {499} 0 "-" "-" 0.200
192.0.2.7 - - [02/Mar/2026:09:00:01 +0000] "-" {400} 0 "-" "-"
"log":"192.0.2.7 \"GET / HTTP/1.1\" {503} 200"
[2026-03-02T09:00:01.310Z] "POST /api HTTP/2" {204} - 154 0 226 100 "192.0.2.7"
192.0.2.7 "GET /v2/servers HTTP/1.1" status: {200} len: 404 time: 0.24
app/lb 192.0.2.7:2817 192.0.2.8:80 0.000 0.001 0.000 {502} {500} 34 404 "GET http://a:80/ HTTP/1.1"
haproxy[14389]: 192.0.2.7:33317 [06/Feb/2026:12:14:14.655] in web/a 10/0/30/69/200 {503} 404 - - ---- 1/1/1/1/0 0/0
2026-03-02 09:00:01 192.0.2.8 GET /default.htm - 443 ann 192.0.2.7 Mozilla/5.0+(X11) - {404} 0 2 200
1772442001.123    200 192.0.2.7 TCP_MISS/{504} 4040 GET http://example.org/ - DIRECT/192.0.2.8 text/html
[GIN] 2026/03/02 - 09:00:01 | {500} |     1.204ms |   192.0.2.7 | GET      "/cart"
GET /cart {304} 200 ms - 404
GET /cart -> {502} (200 ms)
[W 260302 09:00:01 web:2271] {404} GET /cart (192.0.2.7) 0.52ms
Completed {500} Internal Server Error in 200ms
HTTPError: {404} Client Error: Not Found for url
upstream answered {502} Bad Gateway after 3 tries
request 5f2c91aa completed status={503} in 9 ms
status={200} bytes=512 port=443 pid=500
status {200} bytes 512
"status": "{503}", "size": "503", "statusCode":{404},"id":7
upstream_status={502} http.response.status_code={504} httpStatus: {429} response={200} code={401}
HTTP {404} from 192.0.2.7, HTTP/1.1 {502} and HTTP Error {403}: Forbidden
failed with status code {500}.
the server returned {500} after 30 s, responded with {429}, and we got {502} from 192.0.2.7
job 12 ended with exit code {137}
process 812 exited with status {1}
worker 3 exited with code {-1073741819}, exited with {2}, Exited ({143}) 5 minutes ago
Command returned non-zero exit status {127}.
Main process exited, code=exited, status={203}/EXEC
exitCode={1} exit_code: {2} returncode={-9} rc={-1} ret={-22} RC: {8}
OSError: [Errno {28}] No space left, errno={2}, (os error {13})
connect() failed ({111}: Connection refused) to 192.0.2.7:80
error {1045} access denied
ERROR {1045} (28000): Access denied
probe of 0000:00:1f.3 failed with error {-110}
pid 812 killed by signal {9}
SQLSTATE {23505}, SQLSTATE[{HY000}] and SQLState: {42P01}
{ORA-00942}: table or view does not exist
error {0x80070005} at 0x7ffe0010, HRESULT = {0x800f080d}, ERROR: {0xC000000D}
error {5} reading block 7, ERROR {404} page missing, request failed: {503}
error while opening the file: {0x80070005}
main.ts(3,7): error {TS2345}: wrong argument
to=<ann@example.org>, delay=200, dsn={5.1.1}, (host said: {550} {5.1.1} unknown)
ended#012status={500}#012Retrying
""".strip().splitlines()

WITHOUT_CODES = """
query returned 500 rows in 200 ms
query returned 1 row
GET /cart took 200 ms
GET /cart size 404
GET /cart 200 ms
sent 404 bytes to port 500, pid 200, user 403, count=500
2026-03-02 09:00:01 ERROR 812 --- [main] failed
ERROR 2026-03-02 09:00:01,200 disk full
ERROR 812 nova.compute failed
ERROR [812] failed
[error] 812#812: *500 open() failed
Error: 12 files are missing
error: 1 file is missing
errors=500 error_count=3 failed: 3 error rate 0.5
error 192.0.2.7:80 is down
status: 5 of 10 done, status: 12 jobs run, status 50%
status 550e8400-e29b-41d4-a716-446655440000
signal -67 dBm, signal 30 dB, design 7
zip code 94110, zip_code=94110, your code is 4821, verification code: 48213, hashCode=123
src=5 arc 7 version 1.0-rc1
response 200 ms, response time 200, response_size=404
listening on http://192.0.2.7:500 and https 443
ticket ABC-12345: 200 created by ann
machine check at 0x80070005
""".strip().splitlines()


def words_with_digits(text):
    return re.findall(r"(?:ORA)?-?\w*\d(?:\.?\w)*", text)


@pytest.mark.parametrize("line", WITH_CODES + WITHOUT_CODES)
def test_codes_stay_and_other_numbers_go(line):
    masked = LOG.text(re.sub("[{}]", "", line))
    assert words_with_digits(masked) == re.findall("{(.*?)}", line)


FRAGMENTS = [
    *"     \t\n:=\"'[(|/-.,#_%",
    *("status", "Status", "code", "Code", "error", "ERROR", "errno", "exit", "exited", " with ", "signal", "Sig", "rc"),
    *("RC", "ret", "returned", "response", "hresult", "failed", "SQLSTATE", "HTTP", "hr=", "dsn=", "said: ", "TNS-"),
    *("verification ", "exception_", "GET /", "PROPFIND /a ", '] "', '" ', "/-1/2/3/+4 ", "TCP_HIT/", "NONE/"),
    *("Completed ", "Received a ", "got ", " from", " OK", " in", " ms", " rows", "#011", "#012", "x", "a" * 28),
    *("7", "64", "100", "200", "404", "599", "600", "1045", "5.1.1", "0x80070005", "0xc0000005", "E1234"),
]


def varied_line(chance):
    """Returns an example with a few of its words replaced, or fragments in a row."""
    if chance.random() < 0.4:
        return "".join(chance.choices(FRAGMENTS, k=chance.randrange(10)))
    words = re.findall(r"\w+|\W", re.sub("[{}]", "", chance.choice(WITH_CODES + WITHOUT_CODES)))
    for _ in range(chance.randrange(4)):
        start = chance.randrange(len(words))
        words[start : start + chance.randrange(2)] = [chance.choice(FRAGMENTS)]
    return "".join(words)


def with_other_digits(line, chance):
    return re.sub("[0-9]", lambda digit: chance.choice("0123456789") if chance.random() < 0.2 else digit[0], line)


def test_the_codes_are_those_that_a_search_of_the_whole_text_finds():
    """Each line is followed by one with other digits, for which the first one's remembered result may be wrong."""
    chance = random.Random(1)
    for _ in range(8000):
        line, field = varied_line(chance), chance.choice(["", "", "message", "status", "error"])
        for text in (line, with_other_digits(line, chance)):
            assert LOG.text(text, field) == log_mask_oracle.masked(text, field), (text, field)


@pytest.mark.parametrize(
    ("with_code", "without_code"),
    [
        ("response 200", "response 299"),
        ("status#011500", "status#019500"),
        ("error at 0x80070005", "error at 0x80010005"),
        ("error at 0xc0000005", "error at 0xc0010005"),
        ("a xerification code: 4821", "a verification code: 4821"),
        (f"error{'.' * 60}0x80070005", f"error{'.' * 61}0x80070005"),
    ],
)
def test_a_small_difference_decides_whether_a_number_is_a_code(with_code, without_code):
    assert [bool(re.search("[0-9]", text)) for text in LOG.states([with_code, without_code])] == [True, False]


def test_requests_are_equal_only_if_their_status_is():
    line = '192.0.2.{0} - - [02/Mar/2026:09:00:0{0} +0000] "GET /cart HTTP/1.1" {1} {2}'
    masked = [LOG.text(line.format(*values)) for values in ((1, 200, 5120), (2, 200, 500), (3, 500, 200))]
    assert masked == [f'# - - [#] "GET /cart HTTP/#" {status} #' for status in (200, 200, 500)]


@pytest.mark.parametrize(
    "name", ["status", "Status", "sc-status", "http.status_code", "exitCode", "code", "errno", "rc", "status.intValue"]
)
def test_a_field_that_is_named_as_a_code_keeps_it(name):
    others = {"size": "500", "port": "500", "zip_code": "500", "status_id": "500", "errors": "500"}
    assert LOG.state({name: "500", **others}) == {name: "500", **dict.fromkeys(others, "#")}


def test_a_state_that_is_one_field_is_masked_by_its_name():
    assert [Masker(Mask(preset="log"), field).state("500") for field in ("status", "size")] == ["500", "#"]


def test_a_fields_name_reaches_through_lists_and_attributes():
    def state(size):
        pairs = (("http.status_code", "503"), ("http.size", size))
        return {"status": ["502"], "attributes": [{"key": key, "value": {"intValue": text}} for key, text in pairs]}

    assert LOG.state(state("503")) == state("#")


def test_a_field_that_is_named_as_a_code_still_hides_other_values():
    assert LOG.state({"status": "12 jobs at 9:30", "error": "2026-03-02"}) == {"status": "# jobs at #", "error": "#"}


def test_a_pattern_can_hide_a_code_or_only_its_context():
    line = '"GET /ann HTTP/1.1" 500 312 rc=7'
    assert Masker(Mask(preset="log", patterns=['".*"', r"rc=\d+"])).text(line) == "# 500 #"
    assert Masker(Mask(patterns=[r"\d+"])).state({"status": "500"}) == {"status": "#"}
