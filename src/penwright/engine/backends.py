"""Picks the fastest back end that agrees with the model's own forward pass."""

import ctypes
import functools
import itertools
import logging
import platform
from collections.abc import Callable
from typing import Any, Literal

import torch

from penwright.engine.compiled import kernel_cache
from penwright.engine.copying import CopyingFrontier
from penwright.engine.eager import EagerNetwork
from penwright.engine.frontier import Frontier
from penwright.engine.graphed import GraphedNetwork
from penwright.engine.onednn import accelerated
from penwright.engine.probe import Probe
from penwright.engine.rowwise import RowwiseModel, shadow
from penwright.engine.shared import Network, SharedFrontier
from penwright.errors import ModelError, OptionError

Backend = Literal["compiled", "graphed", "eager", "copying"]
Precision = Literal["float32", "bfloat16", "int8"]

BY_NAME_ONLY: tuple[Backend, ...] = ("graphed",)
"""Recording CUDA graphs is not verified on a GPU, so nobody gets it without asking."""
_TOLERANCE: dict[Precision, float] = {"float32": 2e-3, "bfloat16": 0.3, "int8": 0.3}
_ROUNDING_STEPS = 3
"""How many steps of a low precision a whole pass may end from the plain one."""
_SAMPLED_VALUES = 64
_log = logging.getLogger(__name__)


class Engine:
    """One model on its best back end.

    While the kernels are still being built it decodes eagerly, and changes over between runs. The caller's model is
    never changed. With `follow` it may be in any precision and mode, and if its owner changes it the next run sees the
    change. Without, it must be ready to run as asked.
    """

    backend: Backend
    _open: Callable[[], Frontier]
    stock: Any
    """The transformers model, or None once the compiled back end has its own copy of weights that nobody else holds."""

    def __init__(
        self,
        model: Any,
        start_token: int | None,
        *,
        device: torch.device,
        precision: Precision = "float32",
        backend: Backend | Literal["auto"] = "auto",
        follow: bool = False,
    ) -> None:
        self.device, self.precision = device, precision
        self._choices = _choices(device, precision, backend)
        self._start_token = start_token
        self.stock = model
        self._follow = follow
        self._version = weights_version(model) if follow else None
        self._waiting = self._choices[0] == "compiled" and len(self._choices) > 1 and not kernel_cache.is_ready()
        self._choose()
        if self._waiting:
            kernel_cache.build_in_background()

    def frontier(self) -> Frontier:
        """A frontier for one run. Runs may be interleaved, each on its own."""
        if self._waiting and kernel_cache.is_ready():
            self.warm_up()
        if self._follow and (version := weights_version(self.stock)) != self._version:
            self._version = version
            self._choose()
        return self._open()

    def warm_up(self) -> None:
        """Wait for the kernels, and change over to them."""
        if self._waiting:
            self._waiting = False
            self._choose()
            return_freed_memory()

    @property
    def version(self) -> object:
        """Changes when the weights do."""
        return self._version

    def _choose(self) -> None:
        dtype = torch.bfloat16 if self.precision == "bfloat16" else torch.float32
        model = converted(self.stock, self.device, dtype) if self._follow else self.stock
        try:
            probe = Probe.take(model, self._start_token, model.get_input_embeddings().weight.shape[0])
        except Exception as error:
            raise ModelError(f"{type(model).__name__} cannot run on text alone: {error}") from error
        reasons = {}
        for name, build in self._builders(model):
            # A model that a back end does not fit may fail in any way, deep inside its own code.
            try:
                opener = build()
                probe.check(opener(), _TOLERANCE[self.precision], _rounding(self.device, self.precision))
            except Exception as error:
                _log.info("The %s back end does not fit %s.", name, type(model).__name__, exc_info=True)
                reasons[name] = f"the {name} back end does not fit it ({error})"
                continue
            self.backend, self._open = name, opener
            self._waiting &= name == "eager"
            if name == "compiled" and not self._follow:
                self.stock = None
            return
        advice = " precision='int8' needs that back end; use float32." if self.precision == "int8" else ""
        raise ModelError(f"Cannot decode with {type(model).__name__}: {'; '.join(reasons.values())}.{advice}")

    def _builders(self, model: Any) -> list[tuple[Backend, Callable[[], Callable[[], Frontier]]]]:
        start = self._start_token

        def shared(networks: Callable[[], Network]) -> Callable[[], Frontier]:
            return lambda: SharedFrontier(networks(), start)

        builders: list[tuple[Backend, Callable[[], Callable[[], Frontier]]]] = [
            ("compiled", lambda: shared(_compiled(RowwiseModel(model), self.precision))),
            ("graphed", lambda: shared(_graphed(model))),
            ("eager", lambda: shared(functools.partial(EagerNetwork, RowwiseModel(accelerated(model))))),
            ("copying", lambda: functools.partial(CopyingFrontier, accelerated(model), start)),
            ("copying", lambda: functools.partial(CopyingFrontier, model, start, reuse=False)),
        ]
        allowed = self._choices[1:] if self._waiting else self._choices
        return [(name, build) for name, build in builders if name in allowed]


def _compiled(model: RowwiseModel, precision: Precision) -> Callable[[], Network]:
    from penwright.engine.compiled.network import CompiledNetwork

    network = CompiledNetwork(model, int8=precision == "int8")
    return lambda: network


def _graphed(model: Any) -> Callable[[], Network]:
    network = GraphedNetwork(model)
    return lambda: network


def _choices(device: torch.device, precision: Precision, backend: Backend | Literal["auto"]) -> list[Backend]:
    possible: list[Backend] = ["compiled"] if device.type == "cpu" and precision != "bfloat16" else []
    if precision != "int8":
        possible += ["graphed", "eager", "copying"] if device.type == "cuda" else ["eager", "copying"]
    if not possible:
        raise OptionError(f"precision='int8' runs on the CPU only, not on {device}. Use float32 or bfloat16 there.")
    if backend != "auto" and backend not in possible:
        raise OptionError(f"backend={backend!r} cannot run {precision} on {device}. Use {' or '.join(possible)}.")
    return [name for name in possible if name not in BY_NAME_ONLY] if backend == "auto" else [backend]


def _rounding(device: torch.device, precision: Precision) -> float:
    """How far two right results may lie apart. A GPU picks its kernels by shape, so no two passes round alike."""
    if precision == "bfloat16":
        return _ROUNDING_STEPS * 2**-7
    uses_tf32 = device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return _ROUNDING_STEPS * (2**-10 if uses_tf32 else 2**-21)


def converted(model: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """A shadow of the model, which shares every tensor that is already as wanted."""
    replaced: dict[int, Any] = {}
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        # Rotary frequencies stay in float32, as transformers keeps them: a far position multiplies their error.
        moved = tensor.to(device, dtype if tensor.is_floating_point() and "inv_freq" not in name else None)
        if moved is not tensor:
            is_weight = isinstance(tensor, torch.nn.Parameter)
            replaced[id(tensor)] = torch.nn.Parameter(moved.detach(), requires_grad=False) if is_weight else moved
    return shadow(model, replaced)


@torch.no_grad()
def weights_version(model: Any) -> object:
    """torch counts most changes to a tensor. Those by a fused optimiser or through `.data` show only in its values."""
    tensors = list(itertools.chain(model.parameters(), model.buffers()))
    counts = [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
    samples = [tensor.flatten()[:: tensor.numel() // _SAMPLED_VALUES | 1].to(model.device) for tensor in tensors]
    return counts, torch.cat(samples).float().cpu().numpy().tobytes()


def return_freed_memory() -> None:
    """glibc keeps what a dropped model held, hundreds of megabytes, unless it is asked to give it back."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
