"""What a run's classifiers read: the noised vectors of a continuous process, or the finished tokens of another."""

import hashlib
import json

import numpy as np
from torch import Tensor

from penwright.diffusion.batch import Batch
from penwright.diffusion.continuous import Continuous
from penwright.diffusion.denoiser import Ports
from penwright.diffusion.gaussian import noised
from penwright.diffusion.process import Process
from penwright.diffusion.vocabulary import Vocabulary
from penwright.engine.frontier import Integers

FINISHED = 1e-3
"""The time at which a finished text is read. Classifiers have not met time 0, where there is no noise at all."""


class Latents:
    def __init__(self, process: Process, vocabulary: Vocabulary) -> None:
        self.process, self._vocabulary = process if isinstance(process, Continuous) else None, vocabulary

    @property
    def fingerprint(self) -> str:
        """With other tokens, vectors or times, a classifier would give nonsense and no error."""
        digest = hashlib.sha256(json.dumps(sorted(self._vocabulary.tokenizer.get_vocab().items())).encode())
        if self.process is not None:
            # The stored weights: what is computed from them may differ in its last digit between devices.
            for weight in self.process.state_dict().values():
                digest.update(weight.cpu().numpy().tobytes())
            digest.update(self.process.gamma(np.linspace(0, 1, 33)).round(6).tobytes())
        return digest.hexdigest()[:16]

    def ports(self, outputs: int) -> Ports:
        if self.process is None:
            return Ports(outputs, tokens=self._vocabulary.size, time=False)
        return Ports(outputs, floats=self.process.codes.shape[1])

    def clean(self, tokens: Integers, batch: Batch) -> Tensor:
        return batch.tensor(tokens) if self.process is None else self.process.codes.detach()[batch.tensor(tokens)]

    def noised(self, tokens: Integers, batch: Batch, times: np.ndarray) -> Tensor:
        clean = self.clean(tokens, batch)
        if self.process is None:
            return clean
        gamma = batch.tensor(self.process.gamma(times)[batch.owners, None]).float()
        return noised(clean, gamma, batch.normal(clean.shape[1]))
