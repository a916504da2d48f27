import pytest
from jobs import write_prompts


@pytest.fixture
def command(tiny_folder, tmp_path, monkeypatch):
    """The arguments of a job on in.jsonl, in the test's folder. Keywords change its options, and None drops one."""
    monkeypatch.chdir(tmp_path)
    write_prompts(tmp_path / "in.jsonl", 6)

    def arguments(*flags, **changes):
        options = {"model": tiny_folder("gpt2"), "input": "in.jsonl", "output": "out.jsonl", "strategy": "sample"}
        options |= {"seed": 1, "max_new_tokens": 6} | changes
        given = (f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None)
        return ["generate", *given, *map(str, flags)]

    return arguments


@pytest.fixture
def job(run_cli, command):
    return lambda *flags, **changes: run_cli(*command(*flags, **changes))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"
