"""A text encoder as a judge: a vector for each token, or pooled, for each text."""

import itertools
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import transformers

from penwright.engine.checkpoint import Checkpoint, context_window, resolve_device
from penwright.engine.compiled import kernel_cache
from penwright.engine.eager import to_floats
from penwright.engine.frontier import Floats, batches
from penwright.engine.inference import inference
from penwright.engine.judge import Ids, Judge, by_length
from penwright.engine.probe import require_close
from penwright.engine.rowwise import RowwiseModel, first_position
from penwright.engine.shared import Network, encode
from penwright.errors import ModelError, OptionError

Pooling = Literal["mean", "cls", "max", "lasttoken"]

_POOL: dict[Pooling, Callable[[Floats], Floats]] = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0].copy(),
    "max": lambda states: states.max(0),
    "lasttoken": lambda states: states[-1].copy(),
}
_BATCH_TOKENS = 8192
_PROBE_TOKENS = 160
"""Enough for local attention to show."""
_TOLERANCE = 2e-4
_log = logging.getLogger(__name__)


class EncoderJudge(Judge):
    """Runs on the compiled kernels where they agree with the model's plain forward pass, and on that pass elsewhere."""

    def __init__(self, checkpoint: Checkpoint, layers: int | None = None) -> None:
        """With `layers`, the blocks after that many are never loaded."""
        config, tokenizer = checkpoint.config(), checkpoint.tokenizer()
        if layers is not None:
            if layers > config.num_hidden_layers:
                raise OptionError(f"{checkpoint.name} has no layer {layers}: its last is {config.num_hidden_layers}.")
            config.num_hidden_layers = layers
        model = checkpoint.weights(transformers.AutoModel, config, torch.float32, unused=("pooler", "decoder"))
        model.pooler = None
        self.family: str = config.model_type
        self._model = (model.get_encoder() if config.is_encoder_decoder else model).to(resolve_device("auto"))
        self._network: Network | None = None
        self._waiting = self._model.device.type == "cpu"
        window = min(tokenizer.model_max_length, context_window(config) - first_position(self._model))
        super().__init__(checkpoint.name, tokenizer, window)
        self.pooling: Pooling = "mean"
        if self._waiting and kernel_cache.is_ready():
            self.warm_up()

    @classmethod
    def for_sentences(cls, checkpoint: Checkpoint) -> EncoderJudge:
        """With the pooling and the window of a sentence-transformers checkpoint. Any other is pooled by the mean."""
        judge, folder = cls(checkpoint), checkpoint.folder("modules.json", "*config.json")
        for module in _settings(folder / "modules.json"):
            kind = module["type"].rpartition(".")[2]
            if kind == "Transformer":
                stated = _settings(folder / "sentence_bert_config.json")
                judge.window = min(judge.window, stated.get("max_seq_length") or judge.window)
            elif kind == "Pooling":
                judge.pooling = _pooling(checkpoint.name, _settings(folder / module["path"] / "config.json"))
            elif kind != "Normalize":
                raise ModelError(f"{checkpoint.name} has a {kind} module. Name a model that only pools its states.")
        return judge

    @property
    def backend(self) -> Literal["compiled", "plain"]:
        return "plain" if self._network is None else "compiled"

    def warm_up(self) -> None:
        if not self._waiting:
            return
        from penwright.engine.compiled.network import CompiledNetwork

        self._waiting = False
        vocabulary = self._model.get_input_embeddings().weight.shape[0]
        texts = [tuple(5 + 7 * at % (vocabulary - 5) for at in range(min(n, self.window))) for n in (_PROBE_TOKENS, 3)]
        expected = np.concatenate(self._read(texts))
        # A model that the kernels do not fit may fail in any way, deep inside its own code.
        try:
            network = CompiledNetwork(RowwiseModel(self._model, encoder_only=True))
            require_close(np.concatenate(encode(network, texts, [None] * len(texts))), expected, _TOLERANCE)
        except Exception:
            _log.info("The compiled back end does not fit %s.", self.name, exc_info=True)
        else:
            self._network, self._model = network, None

    def states(self, texts: Iterable[Ids]) -> Iterator[tuple[Ids, Floats]]:
        """Each different text, which must fit the window, with its [tokens, hidden] final states."""
        self.expect(texts := by_length(texts))
        for batch in batches(texts, len, _BATCH_TOKENS):
            yield from zip(batch, self._read(batch), strict=True)

    def features(self, texts: Iterable[Ids]) -> dict[Ids, Floats]:
        return {text: _POOL[self.pooling](states) for text, states in self.states(texts)}

    @inference()
    def _read(self, texts: Sequence[Ids]) -> list[Floats]:
        if self._network is not None:
            return encode(self._network, texts, [None] * len(texts))
        groups = (torch.tensor([*group], device=self._model.device) for _, group in itertools.groupby(texts, len))
        outputs = (self._model(input_ids=ids, attention_mask=torch.ones_like(ids))[0] for ids in groups)
        return [states for output in outputs for states in to_floats(output)]


def _settings(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes()) if file.exists() else {}
    except ValueError as error:
        raise ModelError(f"{file} is damaged: {error}") from error


def _pooling(name: str, stated: dict[str, Any]) -> Pooling:
    """Older checkpoints have a flag for each mode, such as `pooling_mode_cls_token`, and newer ones name it."""
    flags = [key.split("_")[2] for key, chosen in stated.items() if key.startswith("pooling_mode_") and chosen]
    mode = stated.get("pooling_mode") or "+".join(flags)
    for known in _POOL:
        if mode == known:
            return known
    raise ModelError(f"{name} pools its states by {mode!r}. Name a model that uses one of {', '.join(_POOL)}.")
