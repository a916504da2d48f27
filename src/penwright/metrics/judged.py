"""What metrics with a judge model share: choosing the judge, loading it once, and showing it a prompt."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, ClassVar, cast

from pydantic import BeforeValidator

from penwright.engine.checkpoint import Checkpoint
from penwright.engine.encoder_judge import EncoderJudge
from penwright.engine.judge import Ids, Judge
from penwright.engine.language_judge import LanguageJudge, Loaded
from penwright.errors import InputError, OptionError
from penwright.metrics.corpus import Corpus
from penwright.metrics.metric import Metric, UndefinedScoreError, expanded
from penwright.metrics.splitters import in_latin_script
from penwright.records import Message, Prompt

GPT2 = "openai-community/gpt2"
MULTILINGUAL_BERT = "google-bert/bert-base-multilingual-cased"

_MAX_UNKNOWN_SHARE = 0.2


class JudgedMetric(Metric):
    english_judge: ClassVar[str]
    multilingual_judge: ClassVar[str | None] = None

    model: Annotated[str | Loaded | None, BeforeValidator(expanded)] = None
    """A Hub name, a folder, or what `penwright.load` returned. By default the script of the texts decides."""

    def chosen_model(self, corpus: Corpus) -> str | Loaded:
        if self.model is not None:
            return self.model
        if self.reads_latin_script(corpus):
            return self.english_judge
        if self.multilingual_judge is None:
            raise UndefinedScoreError(
                f"{self.name} has no default judge for texts that are not in Latin script: {self.english_judge} knows "
                f"only English. Name a language model that knows their language, as in {self.name}:model=NAME."
            )
        return self.multilingual_judge

    def encoder_name(self, corpus: Corpus) -> str:
        if not isinstance(model := self.chosen_model(corpus), str):
            raise OptionError(f"{self.name} needs the name of a text encoder, but {model.name} is a loaded generator.")
        return model

    def reads_latin_script(self, corpus: Corpus) -> bool:
        return corpus.jointly(_in_latin_script, self.needs_references, self.needs_sources)

    def settings(self, corpus: Corpus) -> dict[str, object]:
        model = self.chosen_model(corpus)
        if isinstance(model, str):
            return {"model": model} if self.model is None else {}
        return {} if model.engine.precision == "float32" else {"precision": model.engine.precision}


def _in_latin_script(corpora: Sequence[Corpus], references: bool, sources: bool) -> list[bool]:
    """One answer for all systems. References decide if they are read, so that systems scored apart still agree."""
    if references:
        sides = [[text for example in corpora[0].references for text in example]]
    else:
        sides = [[text for corpus in corpora for text in corpus.outputs]]
    if sources:
        sides.append(prompt_texts(corpora[0]))
    return [all(map(in_latin_script, sides))] * len(corpora)


def language_judge(model: str | Loaded) -> LanguageJudge:
    if isinstance(model, str):
        return _open_language_judge(model)
    return LanguageJudge(model.name, model.engine, model.tokenizer, model.traits)


@functools.cache
def _open_language_judge(name: str) -> LanguageJudge:
    return LanguageJudge.open(Checkpoint(name))


@functools.cache
def sentence_judge(name: str) -> EncoderJudge:
    return EncoderJudge.for_sentences(Checkpoint(name))


@functools.cache
def token_judge(name: str, layer: int) -> EncoderJudge:
    return EncoderJudge(Checkpoint(name), layer)


@functools.cache
def _is_language_model(name: str) -> bool:
    return any(kind.endswith(("ForCausalLM", "LMHeadModel")) for kind in Checkpoint(name).config().architectures or ())


def any_judge(model: str | Loaded) -> Judge:
    return sentence_judge(model) if isinstance(model, str) and not _is_language_model(model) else language_judge(model)


def tokenized(judge: Judge, texts: Iterable[str], *, special: bool = True) -> dict[str, Ids]:
    """Each different text's tokens. Unknown tokens all look alike, so many of them would make any texts agree."""
    distinct = list(dict.fromkeys(texts))
    tokens, unknown = judge.tokenize(distinct, special=special), judge.tokenizer.unk_token_id
    # GPT-2 calls its end token the unknown one, though it can spell anything.
    if unknown != judge.tokenizer.eos_token_id:
        share = sum(text.count(unknown) for text in tokens) / max(1, sum(map(len, tokens)))
        if share > _MAX_UNKNOWN_SHARE:
            raise UndefinedScoreError(
                f"{judge.name} cannot read these texts: {share:.0%} of their tokens are unknown to it. "
                "Name a model that knows their language."
            )
    return dict(zip(distinct, tokens, strict=True))


def prompt_texts(corpus: Corpus, turns: slice = slice(None)) -> list[str]:
    """Each prompt as plain text. The chosen turns of a chat become paragraphs."""
    return [
        "".join(f"{message['content']}\n\n" for message in _messages(prompt, index)[turns])
        if not isinstance(prompt, str | None)
        else prompt or ""
        for index, prompt in enumerate(corpus.sources)
    ]


def _messages(prompt: Prompt, index: int) -> Sequence[Message]:
    if isinstance(prompt, Sequence) and all(
        isinstance(message, Mapping) and isinstance(message.get("content"), str) for message in prompt
    ):
        return cast(Sequence[Message], prompt)
    raise InputError(
        f"The prompt of example {index + 1} is {prompt!r:.40}, not text or chat messages. Token ids mean nothing to "
        "another model, so give the prompts as text: sources=[model.tokenizer.decode(ids) for ids in prompts]."
    )
