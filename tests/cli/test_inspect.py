import pytest


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_json_and_report(run_cli, tiny_folder, tmp_path, family):
    report = tmp_path / "report.html"
    arguments = ("--model", tiny_folder(family), "--json", "--report", report, "--strategy", "greedy")
    [found] = run_cli("inspect", "<script>alert(1)</script>", *arguments).rows
    assert found["isotropy"] == pytest.approx(1 - found["self_similarity"][-1])
    page = report.read_text(encoding="utf-8")
    assert page.count("data:image/png") == 2
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page


def test_the_default_text_gives_a_table_and_a_verdict(run_cli, tiny_folder):
    lines = run_cli("inspect", "--model", tiny_folder("llama")).out.splitlines()
    assert lines[0].split() == ["layer", "self-similarity"]
    assert lines[-1].startswith("Plain contrastive search")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("a",), "no text has two"),
        (("--strategy", "greedy"), "only together with --report"),
        (("--precision", "int8"), "do not apply"),
        (("--field", "text"), "only together with --input"),
    ],
)
def test_mistakes(run_cli, tiny_folder, arguments, cause):
    outcome = run_cli("inspect", "--model", tiny_folder("gpt2"), *arguments)
    assert outcome.status == 2
    assert cause in outcome.err
