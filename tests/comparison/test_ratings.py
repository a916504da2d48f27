"""Every rating here is made up."""

import csv
import json

import pytest

from penwright import InputError, OptionError
from penwright.comparison import Comparison, System, Verdict, score_sheets, write_sheet
from penwright.comparison.ratings import agreement

QUALITY = {"good": 5, "poor": 2}


def comparison(prompts, **texts):
    systems = [System(name=name, texts=own) for name, own in texts.items()]
    return Comparison(prompts=prompts, ids=range(len(prompts)), systems=systems, verdict=Verdict(""))


def read(path, **dialect):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


@pytest.fixture
def sheet(tmp_path):
    texts = {f"system-{n}": [f" {quality} {index}" for index in range(30)] for n, quality in enumerate(QUALITY)}
    write_sheet(comparison([f"prompt {index}" for index in range(30)], **texts), tmp_path / "sheet.csv")
    return tmp_path / "sheet.csv"


def fill(sheet, name="sheet.csv", spell=str, edit=lambda rows: rows, **dialect):
    header, *rows = read(sheet)
    rows = [[*row[:3], *[spell(QUALITY[row[2][:4]])] * 3] for row in rows]
    with sheet.with_name(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *edit(rows)])
    return sheet.with_name(name)


def test_the_sheet_is_blind_and_shuffled(sheet):
    _, *rows = read(sheet)
    assert "system" not in sheet.read_text(encoding="utf-8")
    assert [row[1] for row in rows[::2]] == [row[1] for row in rows[1::2]] != [f"prompt {n}" for n in range(30)]
    assert {row[2][:4] for row in rows[::2]} == set(QUALITY)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_cell_is_a_formula_however_the_sheet_is_split(tmp_path, delimiter):
    texts = ["=1+1", " +1", "-2+3", "@SUM(A1)", "\t=1", "a;=1+1;b", "a\t=1", 'a;"=1"', "a\n=1+1", "\r=1"]
    write_sheet(comparison(texts, only=texts), tmp_path / "sheet.csv")
    cells = [cell for row in read(tmp_path / "sheet.csv", delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_a_sheet_or_its_key_is_never_replaced(sheet):
    for arguments in [
        (sheet, sheet.with_name("other.jsonl")),
        (sheet.with_name("other.csv"), sheet.with_name("sheet.key.jsonl")),
    ]:
        with pytest.raises(InputError, match="already exists"):
            write_sheet(comparison(["p"], only=["t"]), *arguments)
    assert len(list(sheet.parent.iterdir())) == 2


@pytest.mark.parametrize(
    "saved",
    [{}, {"delimiter": ";", "spell": "{},0".format}, {"delimiter": "\t", "edit": sorted, "spell": " {}.0".format}],
)
def test_ratings_find_their_systems_as_spreadsheets_save_them(sheet, saved):
    found = score_sheets([fill(sheet, **saved)])
    assert {name: score.value for name, score in found.scores["fluency"].items()} == {"system-0": 5, "system-1": 2}
    difference = found.differences["fluency"]["system-0"]["system-1"]
    assert (difference.value, difference.p_value < 0.01, found.agreement["fluency"]) == (3, True, None)


def test_raters_are_averaged_and_their_agreement_measured(sheet):
    sheets = [fill(sheet, "a.csv"), fill(sheet, "b.csv", spell=lambda mark: mark - 1)]
    found = score_sheets(sheets, sheet.with_name("sheet.key.jsonl"))
    assert found.scores["coherence"]["system-0"].value == 4.5
    assert found.agreement["coherence"] == pytest.approx(1 - 0.5 / (2.5 * 120 / 119))
    with pytest.raises(OptionError, match="once"):
        score_sheets([sheet, sheet])


def test_a_partly_rated_prompt_is_left_out_for_all_systems(sheet):
    with pytest.warns(UserWarning, match="left out 1 prompt"):
        found = score_sheets([fill(sheet, edit=lambda rows: rows[1:])])
    assert all("prompts=29" in score.signature for score in found.scores["coherence"].values())


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({"spell": lambda _: "6"}, "line 2: coherence is '6'"),
        ({"spell": lambda _: "4/5"}, "a number from 1 to 5"),
        ({"spell": lambda _: ""}, "has no ratings"),
        ({"edit": lambda rows: rows + rows[:1]}, "also on line 2"),
        ({"edit": lambda rows: [["other", *rows[0][1:]]]}, "the key has no item 'other'"),
        ({"name": "renamed.csv"}, "no key at"),
    ],
)
def test_a_spoiled_sheet_is_refused(sheet, saved, cause):
    with pytest.raises(InputError, match=cause):
        score_sheets([fill(sheet, **saved)])


def test_a_key_from_a_newer_version_is_refused(sheet):
    key = sheet.with_name("sheet.key.jsonl")
    key.write_text(json.dumps(json.loads(key.read_text().splitlines()[0]) | {"format": 2}))
    with pytest.raises(InputError, match="format"):
        score_sheets([fill(sheet)])


def test_agreement_on_krippendorffs_worked_example():
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]
    assert agreement([list(map(int, unit)) for unit in units]) == pytest.approx(0.849, abs=5e-4)
