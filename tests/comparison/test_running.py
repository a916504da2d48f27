import weakref

import pytest

import penwright as pw
from penwright.metrics import parse_metric

PROMPTS = [f"Prompt number {n}" for n in range(5)]
REFERENCES = [f" and what a person wrote after number {n}" for n in range(5)]


def test_each_row_is_what_generate_writes(tiny):
    model = tiny("gpt2", "eager")
    specs = ["greedy", "contrastive:k=3,alpha=0.2|0.8", pw.Greedy(), "sample"]
    found = pw.compare(PROMPTS, specs, models=model, metrics="length", max_new_tokens=8)
    assert [(system.name, system.varied) for system in found.systems] == [
        ("greedy", ""),
        ("contrastive:k=3,alpha=0.2", "alpha=0.2"),
        ("contrastive:k=3,alpha=0.8", "alpha=0.8"),
        ("sample", ""),
    ]
    for system in found.systems:
        assert system.texts == [out.text for out in model.generate(PROMPTS, system.name, max_new_tokens=8, seed=0)]
        assert system.tokens_per_second > 0


@pytest.mark.parametrize(("task", "text"), [(None, REFERENCES[0][:9]), (True, REFERENCES[0])])
def test_a_human_continuation_is_cut_to_the_budget_and_an_answer_is_not(tiny, task, text):
    options = {"references": REFERENCES, "metrics": ["length", "chrf"], "max_new_tokens": 9, "task": task}
    human, greedy = pw.compare(PROMPTS, "greedy", models=tiny("gpt2", "eager"), **options).systems
    assert human.texts[0] == text
    assert (list(human.scores), list(greedy.scores)) == (["length"], ["length", "chrf"])


def test_an_encoder_decoder_model_is_scored_against_its_references(tiny):
    found = pw.compare(
        PROMPTS, ["greedy", "sample"], models=tiny("t5", "eager"), references=REFERENCES, max_new_tokens=8
    )
    assert found.metrics == ["chrf", "bleu", "rouge-l", "length"]
    assert found.verdict.basis == ["chrf"]


def test_references_for_only_some_prompts_are_not_used(tiny):
    with pytest.warns(UserWarning, match="1 of 2 prompts have no reference"):
        found = pw.compare(
            PROMPTS[:2], "greedy", models=tiny("gpt2", "eager"), references=["a", None], metrics=[], max_new_tokens=2
        )
    assert [system.name for system in found.systems] == ["greedy"]


def test_a_model_is_freed_before_the_next_is_opened(tiny_folder):
    opened = []

    def load(name):
        assert not any(earlier() for earlier in opened)
        model = pw.load(name, backend="eager")
        opened.append(weakref.ref(model.engine))
        return model

    folders = [tiny_folder("gpt2"), tiny_folder("llama")]
    found = pw.compare(
        PROMPTS, "greedy", models=folders, load=load, references=REFERENCES, metrics=[], max_new_tokens=2
    )
    assert [system.model for system in found.systems] == [None, *folders]


def too_late(*_):
    pytest.fail("decoding began")


def test_a_misnamed_judge_is_found_before_any_work(tiny, tmp_path):
    with pytest.raises(pw.ModelError, match="not a model's folder"):
        pw.compare("Once", models=tiny("gpt2", "eager"), metrics=f"gen-ppl:model={tmp_path}", progress=too_late)


def test_a_mistake_for_the_last_model_is_found_before_any_work(tiny):
    models = [tiny("t5", "eager"), tiny("gpt2", "eager")]
    with pytest.raises(pw.InputError, match="context window"):
        pw.compare(["a" * models[1].traits.window], "greedy", models=models, progress=too_late)


def test_calibration_is_over_before_the_clock_starts(tiny_folder):
    model, seen = pw.load(tiny_folder("gpt2"), backend="eager"), []

    def progress(results, total, name):
        seen.append(model._calibration)
        return results

    pw.compare("Once", "calibrated", models=model, metrics=[], progress=progress, max_new_tokens=2)
    assert seen[0] is not None


@pytest.mark.parametrize(
    ("references", "texts"),
    [(["one", "two"], [" one", " two"]), (["ing", " two"], ["ing", " two"]), (["今天很冷", "明天"], ["今天", "明天"])],
)
def test_trimmed_references_get_their_space_back_and_no_character_is_split(tiny, references, texts):
    options = {"references": references, "metrics": [], "max_new_tokens": 8}
    assert pw.compare(PROMPTS[:2], "greedy", models=tiny("gpt2", "eager"), **options).systems[0].texts == texts


def test_a_loaded_judge_reads_prompts_given_as_token_ids(tiny):
    model = tiny("gpt2", "eager")
    prompts, judged = [model.prompts.text(prompt) for prompt in PROMPTS], parse_metric("gen-ppl", model=model)
    found = pw.compare(prompts, ["greedy", "sample"], models=model, metrics=judged, max_new_tokens=8)
    assert found.prompts == PROMPTS
    assert all(system.scores[judged.spec].value > 1 for system in found.systems)


def test_a_chat_model_is_given_a_task_and_its_replies_are_read_as_replies(tiny_folder, tiny):
    model = pw.load(tiny_folder("gpt2", chat=True), backend="eager")
    options = {"models": model, "max_new_tokens": 8, "chat": None}
    assert pw.compare(PROMPTS, "greedy", references=["An answer"] * 5, **options).metrics[0] == "chrf"
    with pytest.warns(UserWarning, match="look like continuations"):
        pw.compare(PROMPTS, "greedy", references=REFERENCES, **options)

    judged = parse_metric("gen-ppl", model=tiny("gpt2", "eager"))
    [system] = pw.compare(PROMPTS, "sample", metrics=judged, **options).systems
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    assert system.scores == pw.evaluate(system.texts, judged, sources=chats)


@pytest.mark.filterwarnings("ignore:mauve read")
def test_mbr_and_amateur_are_compared_by_mauve(tiny, tiny_folder, tmp_path):
    model, prompts = tiny("gpt2", "eager"), [f"Prompt {n}" for n in range(60)]
    specs = ["mbr:samples=2,utility=chrf|rouge-l", f"amateur:width=1,model={tiny_folder('llama')}"]
    options = {"models": model, "references": REFERENCES * 12, "min_new_tokens": 4, "max_new_tokens": 4}
    metric = parse_metric("mauve", model=model)
    found = pw.compare(prompts, specs, metrics=metric, **options)
    assert (len(found.scores(metric.spec)), found.verdict.basis) == (3, [metric.spec])
    with pytest.raises(pw.ModelError, match="not a model's folder"):
        pw.compare(prompts, specs, metrics=f"mauve:model={tmp_path}", progress=too_late, **options)
