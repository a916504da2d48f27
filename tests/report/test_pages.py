import base64
import re
import zlib
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from penwright import Generation, InputError, Score
from penwright.comparison import Comparison, System, Verdict
from penwright.metrics.spelling import joint_signature
from penwright.report import Point, Series, chart, comparison_chart, comparison_page, write_report
from penwright.report.heat_maps import heat_map
from penwright.report.repeats import split_repeats

HOSTILE = '</p><script>alert(1)</script><img src="x" onerror="alert(2)">{{ 7 * 7 }}'
SETTINGS = dict.fromkeys(["model", "strategy", "backend", "precision", "device", "chat", "seed"], HOSTILE)


def system(name, perplexity, text=HOSTILE, **fields):
    scores = {"diversity": Score(0.5, 0.4, 0.6, HOSTILE), "gen-ppl": Score(perplexity, None, None, "")}
    settings = SETTINGS | {"max_new_tokens": 1}
    written = [Generation(prompt="", text=text, tokens=[1], stop_reason="end", settings=settings)]
    return System(name=name, texts=[text], scores=scores, generations=written * (name != "human"), **fields)


@pytest.fixture
def comparison():
    members = [system(f"{HOSTILE}{n}", n, sweep=HOSTILE, varied=HOSTILE, seconds=1) for n in (2, 5, 9)]
    systems = [system("human", 30, text="\x1b[2J\ud800", sweep="human"), *members]
    return Comparison(prompts=[HOSTILE], ids=[HOSTILE], systems=systems, verdict=Verdict(HOSTILE))


def test_text_stays_text_and_nothing_is_fetched(comparison, tmp_path):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    write_report(tmp_path / "report.html", comparison_page(comparison))
    parser.feed(page := (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert HOSTILE in texts
    assert not {"script", "img", "link"} & {name for name, _ in tags}
    assert not {"src", "href", "onerror"} & {name for _, attributes in tags for name, _ in attributes}
    assert not re.search(r"\x1b|url\(|@import", page)


def test_a_report_replaces_only_a_report(comparison, tmp_path):
    path, page = tmp_path / "report.html", comparison_page(comparison)
    write_report(path, page)
    write_report(path, page + "again")
    assert path.read_text(encoding="utf-8").endswith("again")
    path.write_text("<!doctype html>mine")
    with pytest.raises(InputError, match="already exists"):
        write_report(path, page)


def test_a_sweep_is_joined_from_left_to_right(comparison):
    [line] = ElementTree.fromstring(comparison_chart(comparison)).findall(".//{*}polyline")
    left, middle, right = (float(point.split(",")[0]) for point in line.get("points").split())
    assert (middle - left) / (right - left) == pytest.approx(0.609, abs=0.005)  # log(5 / 2) / log(9 / 2)


@pytest.mark.parametrize(
    ("ends", "log", "ticks"),
    [((0.1, 0.9), False, "0.2 0.4 0.6 0.8"), ((2, 60), True, "2 5 10 20 50"), ((3, 3), False, "2.6 2.8 3 3.2 3.4")],
)
def test_ticks_are_round(ends, log, ticks):
    drawn = ElementTree.fromstring(chart([Series("s", [Point(end, 0) for end in ends])], "x", "y", log_x=log))
    assert [text.text for text in drawn.findall("{*}text[@text-anchor='middle']")[:-2]] == ticks.split()


def test_a_heat_map_has_a_pixel_for_each_cosine():
    image = base64.b64decode(heat_map([[1, -0.5], [0.2, 1]]).partition(",")[2])
    assert list(zlib.decompressobj().decompress(image.partition(b"IDAT")[2])) == [0, 255, 0, 0, 51, 255]


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("it was a day,  and\nit was a night", ["it was a"]),
        ("no no no no no", ["no no no no"]),
        ("the cat and the cat", []),
        ("今天天气很好，今天天气不好。", ["今天天气"]),
        ("나는 학교에 간다 그리고 나는 학교에 간다", ["나는 학교에 간다"]),
        ("", []),
    ],
)
def test_repeats(text, repeats):
    pieces = split_repeats(text)
    assert "".join(piece for piece, _ in pieces) == text
    assert [piece for piece, repeated in pieces if repeated] == repeats


def test_a_joint_signature_keeps_what_sets_systems_apart():
    scores = [Score(0, 0, 0, f"m:a=1|model=x/y|{notes}") for notes in ("tokens=5", "tokens=3|empty=1")]
    assert joint_signature(scores) == "m:a=1|model=x/y|tokens=5/3|empty=0/1"
