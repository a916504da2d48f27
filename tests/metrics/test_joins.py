import pytest

from penwright.metrics.joins import with_spaces_restored


@pytest.mark.parametrize(
    ("prompt", "text", "read"),
    [
        ("The cat", "sat", "The cat sat"),
        ('It said "no."', '"Why?"', 'It said "no." "Why?"'),
        ("고양이가", "잔다", "고양이가 잔다"),
        ("The cat", ", asleep", "The cat, asleep"),
        ("The cat", "'s mat", "The cat's mat"),
        ('It said "', "no", 'It said "no'),
        ("A well-", "fed cat", "A well-fed cat"),
        ("The cat\n", "sat", "The cat\nsat"),
        ("The cat", "", "The cat"),
        ("猫在", "睡觉", "猫在睡觉"),
        ("猫が寝た。", "NHKによると", "猫が寝た。NHKによると"),
    ],
)
def test_a_space_goes_only_where_writing_has_one(prompt, text, read):
    assert prompt + with_spaces_restored([prompt], [text])[0] == read


def test_the_majority_tells_a_trimmed_file_from_prompts_that_end_inside_a_word():
    assert with_spaces_restored(["A light"] * 3, ["ning", " went", " came"]) == ["ning", " went", " came"]
    assert with_spaces_restored(["A light"] * 3, ["shone", "went", " came"]) == [" shone", " went", " came"]
