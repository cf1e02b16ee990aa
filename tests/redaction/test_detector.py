import gc
import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from venire.redaction import PLACEHOLDER, Redaction
from venire.redaction.redactor import Redactor

redact = Redactor(Redaction(), b"key").text

# Each value is between braces. Keys are put together here, so that no scanner takes them for real.
SECRET = "Zk3vQ9xLm2Tq8RbW5nYc7HdJ4sPf6GaE1uKo"
PERSONAL = {
    "EMAIL": [
        "Write to {jo.o'neil+shop@mail.example.co.uk}.",
        "'{josé@müller.example}'",
        "mailto:{A_B@EXAMPLE.COM}?subject=x",
        "/reset?user={ann%40example.com}&next=1",
        "{ann [at] example [dot] com}",
        "邮箱{wei@example.cn}谢谢",
        'JSON: "hi\\n{ann@example.com}"',
    ],
    "PHONE": [
        "{(415) 555-0132}",
        "{415.555.0132} or else",
        "({415-555-0132})",
        "{+1 415 555 0132} 5 times",
        "{1-800-555-0132 ext. 12}.",
        "{+14155550132}",
        "whatsapp:{+5511987654321}",
        "{+44 (0)20 7946 0958}",
        "{(+49) 30 901820}",
        "{0049 30 901820}",
        "{020 7946 0958}",
        "{07700900123}",
        "{06 12 34 56 78}",
        "{(02) 9374 4000}",
        "{415\u2011555\u20110132}",
        "{０９０-１２３４-５６７８}",
        "电话{13812345678}",
        "call me on {555 0132}",
        "or ring {9437498860}",
        "My number is {98765 43210}",
        '"phoneNumber": {4155550132},',
        "{781 1704} (mobile)",
        "room 12 {415-555-0132}",
        "2026-01-05 {415-555-0132}",
        "Confirm the order on {415-555-0132}",
        "{415-555-0132}/{415-555-0133}",
        "{415-555-0132} {415-555-0133}",
        "{+44 20 7946 0958} {+44 20 7946 0959}",
        "7,ann,{415-555-0132},2026-01-05",
    ],
    "CARD": [
        "{4111111111111111}",
        "{4111 1111 1111 1111} 12/28 123",
        "{4111 1111 1111 1111} 123",
        "{5555-5555-5555-4444}.",
        "{3782 822463 10005}",
        "{4222222222222}",
        "mistyped: {4111 1111 1111 1112}",
        "card number {1234567890123456}",
        "my card {676222165679}",
        "I paid with {501820101704}",
    ],
    "IBAN": [
        "{DE89370400440532013000}",
        "{GB82 WEST 1234 5698 7654 32} BIC X",
        "{BE68 5390 0754 7034} THEN",
        "to {fr1420041010050500013m02606}.",
        "mistyped {DE00 3704 0044 0532 0130 00}",
        "IBAN: {DE89 3704 0044 0532 0130}",
    ],
    "SSN": ["{078-05-1120}", "{078 05 1120}", "SSN {078051120}", "social security no. {219099999}"],
    "IP": [
        "from {203.0.113.7}:443",
        "{10.0.0.12}/24",
        "{192.168.1.10}-{192.168.1.20}",
        "DNS {8.8.8.8}",
        "{2001:db8::8a2e:370:7334}.",
        "[{2001:db8::1}]:8080",
        "ip:{2001:0db8:85a3:0000:0000:8a2e:0370:7334}",
        "{fe80::1}%eth0",
        "::ffff:{203.0.113.7}",
    ],
    "API_KEY": [
        f"{{sk-{SECRET}}}.",
        f"KEY={{sk-ant-api03-{SECRET}-AA}}",
        f"{{ghp_{SECRET}}}",
        "{AKIA" + "IOSFODNN7EXAMPLE}",
        f"?key={{AIza{SECRET}}}&x=1",
        f"{{eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{SECRET}}}",
        f"Authorization: Bearer {{{SECRET}}}",
        f'"client_secret": "{{{SECRET}}}"',
        "my API key is {9f86d081884c7d659a2feaa0c55ad015}",
        "postgres://app:{hunter2}@db/shop",
        f"{{-----BEGIN PRIVATE KEY-----\n{SECRET}\n{SECRET}=\n-----END PRIVATE KEY-----}} ok",
    ],
}
ORDINARY = [
    "2026-01-05, 05.01.2026, 1/5/2026, 01-05-2026 10:30, 20260105, 2019-2024",
    "2026-01-05T10:30:00.123456+05:30 and 2026-01-05 10:30:00 +0000",
    "created 1767225600, 1767225600123, 1767225600123456, 20260105103000",
    "on 08.07.89 05.51 or 21 06 1977; 1fd8fb6b-0340-4803-8785-b5ef; Cri/36.0.875.0 Mobile/1",
    "Call me at 10:30 on 2026-01-05",
    "$1,234,567.89, 1 234 567,89 €, 12.345.678, +1234567.89, +12 500 000, 0.4111111111111111",
    "The phone costs 1299000 won. Your card limit is 5000000.",
    "order 112-3456789-1234567, order #415-555-0132, invoice 123-45-6789, INV-2026-000123",
    "Tracking 1Z999AA10123456784, 9400 1118 9922 3100 0000 00, order 100023456789",
    "ISBN 978-0-306-40615-7, 0-306-40615-2, ZIP 02134-1234, CVE-2024-123456",
    "v1.2.3.4, version 10.2.14.1, pkg==4.12.0.88, 1.2.3, 2.0.1.0, Chrome/120.0.0.0, 1.3.6.1.4.1",
    "127.0.0.1:8000, 0.0.0.0, 255.255.255.0, 10.0.0.0/8, ::1",
    "550e8400-e29b-41d4-a716-446655440000 and 12345678-1234-1234-1234-422222222222",
    "commit de12f4c9a8b7e6d5c4b3a2f1e0d9c8b7a6f5e4d3, cache key 9f86d081884c7d659a2feaa0c55ad015",
    "a[::2], a[1::2], a[2000::2], std::vector, Face::add, 12:30:45, aa:bb:cc:dd:ee:ff",
    "@app.route, react@18.2.0, git@github.com:a/b.git, logo@2x.png, a @ b.T",
    "api_key = os.environ['OPENAI_API_KEY']; token = get_access_token_from_cache()",
    "task-completion-judge-v2, sk-learn-compatible-estimator, claude-haiku-4-5-20251001",
    "call_id: call_Zk3vQ9xLm2Tq8RbW5nYc7HdJ, tool call 1234567, chatcmpl-Zk3vQ9xLm2Tq8RbW5n",
    "1 2 3 5 8 13 21 34 55 89, 100 200 3000, 1024 2048 4096 8192, 2021 2022 2023 2024",
    "37.7749295, -122.4194155, +37.7749295, 3.14159265358979, (2019) 123-145",
    "Flight HAT170, reservation ZFA04Y, credit_card_7815826, gift_card_1234567",
    'The number is 1234567. {"text": "1234567", "message": 12345678}',
]


@pytest.mark.parametrize(
    ("kind", "marked"), [(kind, text) for kind, texts in PERSONAL.items() for text in texts]
)
def test_the_value_goes_and_the_rest_stays(kind, marked):
    parts = marked.replace("}", "{").split("{")
    redacted = PLACEHOLDER.split(redact("".join(parts)))
    assert redacted[::2] == parts[::2]
    assert all(it.startswith(f"[REDACTED_{kind}_") for it in redacted[1::2])


@pytest.mark.parametrize("text", ORDINARY)
def test_what_is_not_personal_stays(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "spellings",
    [
        ["+1 415 555 0132", "(415) 555-0132", "1-415-555-0132", "+14155550132"],
        ["+44 20 7946 0958", "020 7946 0958", "+44 (0)20 7946 0958"],
        ["Ann@Example.com", "ann@example.com"],
        ["4111111111111111", "4111-1111-1111-1111"],
        ["2001:db8::1", "2001:0DB8:0:0:0:0:0:1"],
        ["DE89370400440532013000", "DE89 3704 0044 0532 0130 00"],
    ],
)
def test_one_value_has_one_placeholder_however_it_is_written(spellings):
    (placeholder,) = set(map(redact, spellings))
    assert PLACEHOLDER.fullmatch(placeholder)


def test_another_value_or_key_gives_another_placeholder():
    other_key = Redactor(Redaction(), b"other").text
    assert len({redact("415-555-0132"), redact("515-555-0132"), other_key("415-555-0132")}) == 3


def test_kinds_and_patterns():
    rules = Redaction(frozenset({"email"}), {"staff": r"\bE\d{5}\b", "word": "[a-p]{8}"})
    text = Redactor(rules, b"key").text
    redacted = text("é E12345 ann@example.com 415-555-0132")
    assert PLACEHOLDER.sub(lambda it: it[0][10:-10], redacted) == "é STAFF EMAIL 415-555-0132"
    assert text(redacted) == redacted


PIECES = [*"0123456789 .-+():@/\\[]aAfx_é\n", "phone ", "::", "DE89", "sk-", "example.com", "4111"]


@given(st.lists(st.sampled_from(PIECES), max_size=60).map("".join))
def test_any_text_keeps_the_order_of_what_is_left(text):
    rest = iter(text)
    assert all(it in rest for it in "".join(PLACEHOLDER.split(redact(text))[::2]))


@pytest.mark.parametrize("unit", ["1", "1 ", "1.", "a@", "a@a.", ":", "1:", "DE89 ", "sk-", "eyJ-"])
def test_the_calls_made_grow_in_step_with_the_text(unit):
    def calls(size):
        count = 0

        def profile(*_):
            nonlocal count
            count += 1

        gc.collect()  # or other tests' finalizers could run, and be counted
        sys.setprofile(profile)
        redact(unit * size)
        sys.setprofile(None)
        return count

    redact(unit * 100)
    assert calls(4000) <= 4.2 * calls(1000)


@pytest.mark.skipif(not os.environ.get("VENIRE_REFERENCE_DATA"), reason="needs reference data")
def test_on_presidios_synthetic_sentences():
    kinds = {"CREDIT_CARD", "EMAIL_ADDRESS", "IBAN_CODE", "IP_ADDRESS", "PHONE_NUMBER", "US_SSN"}
    path = Path(os.environ["VENIRE_REFERENCE_DATA"], "personal_data.jsonl")
    stopped, touched = [], []
    for row in map(json.loads, path.read_text("utf-8").splitlines()):
        text = redact(row["text"])
        values = [span["value"] for span in row["spans"] if span["kind"] in kinds]
        stopped += [value not in text for value in values]
        touched += [] if values else [text != row["text"]]
    assert sum(stopped) >= 0.92 * len(stopped) > 0
    assert sum(touched) <= 0.03 * len(touched)
