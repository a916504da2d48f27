"""The captioning recipe's baseline: a left-to-right decoder on a diffusion captioner's tokens and image features."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

import penwright as pw
from penwright.data.pictures import open_picture
from penwright.diffusion.vocabulary import Vocabulary
from penwright.engine.vision import ImageEncoder
from penwright.objectives.denoising.objective import Denoising
from penwright.training.groundwork import Groundwork
from penwright.training.objective import Loss, Objective, Step


class CausalCaptions(pw.AnalogBits):
    """It prepares the data as Analog Bits does, and trains another network on it."""

    name = "causal-captions"

    def process(self) -> tuple[str, dict]:
        return pw.AnalogBits().process()

    def groundwork(self, *given: object) -> Groundwork:
        groundwork = super().groundwork(*given)
        denoising = groundwork.objective
        groundwork.objective = lambda *corpora: _Captioner(denoising(*corpora), groundwork.settings.dropout or 0.0)
        return groundwork


class _Captioner(Objective):
    def __init__(self, like: Denoising, dropout: float) -> None:
        super().__init__()
        self.learning_rate, self.batch_factor, self._images = like.learning_rate, like.batch_factor, like.images
        self._vocabulary, network = like.diffusion.vocabulary, like.diffusion.blueprint.network
        config = transformers.GPT2Config(
            vocab_size=self._vocabulary.size,
            n_embd=network["width"],
            n_layer=network["layers"],
            n_head=network["width"] // 64,
            n_positions=like.diffusion.lengths.longest + 1,
            activation_function="gelu",
            add_cross_attention=True,
            bos_token_id=self._vocabulary.pad,
            eos_token_id=self._vocabulary.pad,
            resid_pdrop=dropout,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            encoder=dict(like.diffusion.blueprint.encoder),
        )
        self.decoder = transformers.GPT2LMHeadModel(config)
        self.bridge = _bridge(network["image_features"], network["width"])

    def losses(self, step: Step) -> Iterator[Loss]:
        edge, total = self._vocabulary.pad, sum(len(example.tokens) + 1 for example in step.batch)
        for examples in step.passes():
            rows = [torch.tensor([edge, *example.tokens, edge]) for example in examples]
            tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
            features = torch.from_numpy(self._images[[example.source[0] for example in examples]]).float()
            logits = self.decoder(tokens[:, :-1].clamp_min(0), encoder_hidden_states=self.bridge(features)).logits
            loss = pw.mle_loss(logits[tokens[:, 1:] >= 0], tokens[:, 1:][tokens[:, 1:] >= 0], total=total)
            yield Loss(loss, {"mle": loss})

    def export(self, folder: Path) -> None:
        self.decoder.save_pretrained(folder)
        self._vocabulary.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "bridge.json").write_text(
            json.dumps({name: one.tolist() for name, one in self.bridge.state_dict().items()})
        )


@torch.no_grad()
def caption(run: Path, pictures: Sequence[Path]) -> list[str]:
    """Greedily."""
    decoder = transformers.GPT2LMHeadModel.from_pretrained(run)
    encoder, edge = ImageEncoder(**decoder.config.encoder, device=torch.device("cpu")), decoder.config.eos_token_id
    bridge = _bridge(encoder.features, decoder.config.n_embd)
    bridge.load_state_dict(
        {name: torch.tensor(one) for name, one in json.loads((run / "bridge.json").read_text()).items()}
    )
    features = bridge(encoder([open_picture(picture, encoder.size) for picture in pictures]).float())
    tokens = torch.full((len(pictures), 1), edge)
    for _ in range(decoder.config.n_positions - 1):
        tokens = torch.cat([tokens, decoder(tokens, encoder_hidden_states=features).logits[:, -1:].argmax(2)], 1)
    vocabulary = Vocabulary(tokenizers.Tokenizer.from_file(str(run / "tokenizer.json")), padded=True)
    return [vocabulary.decode(row).strip() for row in np.asarray(tokens)[:, 1:].tolist()]


def _bridge(features: int, width: int) -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.LayerNorm(features), torch.nn.Linear(features, width))
