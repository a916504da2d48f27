"""One pass of a language model over a corpus, which serves every metric that scores tokens."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from penwright.engine.frontier import Floats, Integers
from penwright.engine.judge import Ids
from penwright.engine.language_judge import LanguageJudge, Loaded, Passage
from penwright.metrics.corpus import Corpus
from penwright.metrics.joins import with_spaces_restored
from penwright.metrics.judged import language_judge, prompt_texts, tokenized
from penwright.prompts import PromptEncoder, shared_start
from penwright.records import Prompt


class Reading(NamedTuple):
    """An output's tokens, and the judge's view of each but a first one that nothing precedes."""

    tokens: Ids
    logprobs: Floats
    guesses: Integers


Join = Literal["auto", "exact"]


def continuations(corpus: Corpus, join: Join) -> Sequence[str]:
    """The outputs as they are read after their prompts."""
    as_given = join == "exact" or corpus.verbatim
    return corpus.outputs if as_given else with_spaces_restored(corpus.sources, corpus.outputs)


def read(corpus: Corpus, model: str | Loaded, window: int, stride: int, bos: bool, join: Join | None) -> list[Reading]:
    """Without a `join`, prompts are not read."""
    judge = language_judge(model)
    opening = (judge.traits.opening,) if bos and judge.traits.opening is not None else ()
    texts = list(_contexts_and_outputs(corpus, judge, opening, join))
    passages = [list(_passages(context + output, len(context), window, stride)) for context, output in texts]
    found = judge.predict(passage for parts in passages for passage in parts)
    return [
        Reading(
            output,
            np.concatenate([np.empty(0, np.float32), *(found[passage].logprobs for passage in parts)]),
            np.concatenate([np.empty(0, np.int64), *(found[passage].guesses for passage in parts)]),
        )
        for (_, output), parts in zip(texts, passages, strict=True)
    ]


def _contexts_and_outputs(
    corpus: Corpus, judge: LanguageJudge, opening: Ids, join: Join | None
) -> Iterator[tuple[Ids, Ids]]:
    sources: Sequence[Prompt | None] = corpus.sources if join else [None] * len(corpus)
    prompts = prompt_texts(corpus) if join else [""] * len(corpus)
    outputs = corpus.shared(continuations, join) if join else corpus.outputs
    tokens = tokenized(judge, [*prompts, *map(str.__add__, prompts, outputs, strict=True)], special=False)
    chats = PromptEncoder(judge.tokenizer, vocabulary=judge.traits.vocabulary, window=judge.window, opening=None)
    for source, prompt, output in zip(sources, prompts, outputs, strict=True):
        if not output.strip():
            yield (), ()
        elif source and not isinstance(source, str) and judge.tokenizer.chat_template:
            yield chats.encode(source, chat=True).tokens, judge.tokenize([output], special=False)[0]
        else:
            # They are tokenised together, as the judge met such text in training. A token across the join is scored.
            whole = tokens[prompt + output]
            first = shared_start(tokens[prompt], whole)
            yield opening + whole[:first], whole[first:]


def _passages(tokens: Ids, first: int, window: int, stride: int) -> Iterator[Passage]:
    """Windows `stride` apart, in which every token from `first` on is predicted exactly once."""
    first, begin = max(first, 1), 0
    while first < len(tokens):
        if begin + window > first:
            yield Passage(tokens[begin : begin + window], first - begin)
            first = begin + window
        begin += stride
