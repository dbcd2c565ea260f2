import pytest

import mypkg as wb
from benchmarks.bench_web import pii_hits
from benchmarks.harness import Bench
from mypkg.text.documents import Block

BASE64 = "MIIEow+/" * 8
PRIVATE = "RSA PRIVATE KEY-----"
# Keys are put together here, so that scanners find none in this file.
HITS = {
    "<EMAIL>": ["ann@example.org", "A.B-c_d+e@sub.Example.COM", "josé@correo.es", "иван@почта.рф", "o'neil@x.ie"],
    "<IP_ADDRESS>": ["93.184.216.34", "172.32.0.1", "1.2.3.200", "2606:2800:220:1:248:1893:25c8:1946", "2a00:1450::e"],
    "<PHONE>": [
        *("(415) 555-0132", "415-555-0132", "415.555.0132", "1-800-555-0199", "+1 (415) 555-0132", "+14155550132"),
        *("+44 (0)20 7946 0958", "+33 1 41 15 44 00", "+49 30 901820", "+86-10-6552-9988", "+1.4155550132"),
    ],
    "<KEY>": [
        "AKIA" + "A1B2" * 4,
        "ghp_" + "a1B2" * 9,
        "github_pat_" + "a1_2" * 20,
        "glpat-" + "a1-2" * 5,
        "AIza" + "a1B2-" * 7,
        "hf_" + "aB" * 17,
        "npm_" + "a1B2" * 9,
        "sk-" + "a1B2" * 12,
        "sk-ant-api03-" + "a1-B" * 20,
        "pypi-AgE" + "a1B2" * 20,
        "SG." + "a1" * 11 + "." + "b" * 43,
        "xoxb-" + "1234567890-" * 2 + "aB" * 12,
        "sk_live_" + "a1B2" * 6,
        "rk_test_" + "a1B2" * 6,
        "eyJ" + "a1B2" * 4 + ".eyJ" + "a1B2" * 4 + "." + "a1-B" * 8,
        f"-----BEGIN {PRIVATE}\r\n{BASE64}\r\n{BASE64}\r\nab==\r\n-----END {PRIVATE}",
        rf"-----BEGIN {PRIVATE}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,AB\n\n{BASE64}\n-----END {PRIVATE}",
        f"-----BEGIN {PRIVATE}\n{BASE64}",
    ],
}
HARMLESS = [
    *("@ann", "a@b", "x @ y.com", "icon@2x.png", "lodash@4.17.21", "git@example.org:a/b.git", "@app.route('/')"),
    *("10.0.0.1", "172.16.5.4", "192.168.1.1", "127.0.0.1", "255.255.255.0", "203.0.113.9", "2001:db8::1", "fe80::1"),
    *(
        "256.1.1.99",
        "1.2.3.400",
        "v1.2.3.45",
        "Chrome/91.0.200.124",
        "1.3.6.1.4.1.99",
        "numpy==1.2.3.99",
        "4.2.1.3. Setup",
    ),
    *(
        "years[2020::4]",
        "2024:05:18:01:58",
        "2024-05-18 01:58:10 +0200",
        "1715997490",
        "+2147483647",
        "+0.123456789012",
    ),
    *("100 200 3000", "978-3-16-148410-0", "123-456-7890-12", "+192.168.0.100", "+1234567.891", "phone 12"),
    *("task-" + "a1B2" * 12, "sk-learn-is-a-library-for-machine-learning", "hf_hub_download", "a1b2c3d4" * 5),
    f"It starts with -----BEGIN {PRIVATE} and ends with -----END {PRIVATE}.",
]


def masked(text, *kinds):
    (new,), counts = wb.MaskPII(*kinds).clean(Block([text]))
    return new, counts[0].tolist()


@pytest.mark.parametrize("frame", ["{}", "See {}.", "({}), then", 'x="{}";', "请看{}谢谢", "a\n{}\n- b", "{0}, {0}"])
def test_each_hit_is_masked_whole_and_counted_under_its_kind(frame):
    for column, (placeholder, hits) in enumerate(HITS.items()):
        counts = [frame.count("{") * (column == other) for other in range(len(HITS))]
        for hit in hits:
            assert masked(frame.format(hit)) == (frame.format(placeholder), counts)


@pytest.mark.parametrize("text", HARMLESS)
def test_what_only_looks_like_personal_data_stays(text):
    assert masked(text) == (text, [0, 0, 0, 0])


def test_numbers_in_a_row_overlaps_and_kinds():
    assert masked("415-555-0132 " * 7) == ("<PHONE> " * 7, [0, 0, 7, 0])
    assert masked("415-555-0132@sms.example.org") == ("<EMAIL>", [1, 0, 0, 0])
    assert masked("ann@example.org, 93.184.216.34", "ip")[0] == "ann@example.org, <IP_ADDRESS>"
    assert wb.MaskPII(["key", "ip"]) == wb.MaskPII({"ip", "key"})
    with pytest.raises(wb.WorkbenchError, match="nothing would be masked"):
        wb.MaskPII([])


@pytest.mark.parametrize(
    "unit", ["a", "a.", "@a.", "1", "1.", "+1 ", "2000:", "eyJ", "eyJa-", "sk-", f"-----BEGIN {PRIVATE}"]
)
def test_hostile_text_ends(unit):
    text = "x@" + unit * (300_000 // len(unit))  # quadratic time would take many minutes
    assert masked(text)[0] == text


def test_false_hits_on_the_manuals(shared_data, tmp_path):
    texts = Bench(tmp_path, shared_data).texts("manuals")
    hits, false_hits = pii_hits(texts)
    assert hits == {"email": 2187, "ip": 107, "phone": 42}  # as the benchmarks page states them
    assert +false_hits == {"email": 92, "ip": 6}
