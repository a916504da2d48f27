"""Make language models write well.

Names are imported on first use, so that `penwright --help` and the model-free metrics never wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from penwright.defaults import VERSION

if TYPE_CHECKING:
    from penwright import hf as hf
    from penwright.batch import Ray as Ray
    from penwright.batch import generate_file as generate_file
    from penwright.comparison import compare as compare
    from penwright.decoding.filters import History as History
    from penwright.decoding.strategies import MBR as MBR
    from penwright.decoding.strategies import Amateur as Amateur
    from penwright.decoding.strategies import Auto as Auto
    from penwright.decoding.strategies import Beam as Beam
    from penwright.decoding.strategies import Calibrated as Calibrated
    from penwright.decoding.strategies import Cont as Cont
    from penwright.decoding.strategies import Contrastive as Contrastive
    from penwright.decoding.strategies import Diverse as Diverse
    from penwright.decoding.strategies import Greedy as Greedy
    from penwright.decoding.strategies import Sample as Sample
    from penwright.decoding.strategy import Strategy as Strategy
    from penwright.decoding.strategy import parse_any_strategy as parse_any_strategy
    from penwright.decoding.strategy import parse_strategy as parse_strategy
    from penwright.decoding.strategy import register as register
    from penwright.decoding.tree import Hypothesis as Hypothesis
    from penwright.decoding.tree import Tree as Tree
    from penwright.diffusion.samplers import DDIM as DDIM
    from penwright.diffusion.samplers import DDPM as DDPM
    from penwright.diffusion.samplers import Denoise as Denoise
    from penwright.diffusion.samplers import Unmask as Unmask
    from penwright.diffusion_model import DiffusionModel as DiffusionModel
    from penwright.errors import InputError as InputError
    from penwright.errors import ModelError as ModelError
    from penwright.errors import OptionError as OptionError
    from penwright.errors import PenwrightError as PenwrightError
    from penwright.errors import TrainingError as TrainingError
    from penwright.inspection import inspect as inspect
    from penwright.loading import load as load
    from penwright.losses import info_nce_loss as info_nce_loss
    from penwright.losses import mle_loss as mle_loss
    from penwright.losses import n_pairs_loss as n_pairs_loss
    from penwright.losses import sequence_unlikelihood_loss as sequence_unlikelihood_loss
    from penwright.losses import simctg_loss as simctg_loss
    from penwright.losses import unlikelihood_loss as unlikelihood_loss
    from penwright.metrics import Difference as Difference
    from penwright.metrics import Metric as Metric
    from penwright.metrics import SummedMetric as SummedMetric
    from penwright.metrics import UndefinedScoreError as UndefinedScoreError
    from penwright.metrics import evaluate as evaluate
    from penwright.metrics import measure as measure
    from penwright.metrics import paired_test as paired_test
    from penwright.metrics import parse_metric as parse_metric
    from penwright.metrics.annotators import annotator as annotator
    from penwright.model import Model as Model
    from penwright.objectives import CLAPS as CLAPS
    from penwright.objectives import D3PM as D3PM
    from penwright.objectives import MLE as MLE
    from penwright.objectives import SSMBA as SSMBA
    from penwright.objectives import AnalogBits as AnalogBits
    from penwright.objectives import CoNT as CoNT
    from penwright.objectives import Control as Control
    from penwright.objectives import DiffusionLM as DiffusionLM
    from penwright.objectives import DropoutCL as DropoutCL
    from penwright.objectives import NaiveCL as NaiveCL
    from penwright.objectives import Parser as Parser
    from penwright.objectives import SimCTG as SimCTG
    from penwright.objectives import Style as Style
    from penwright.objectives import Unlikelihood as Unlikelihood
    from penwright.recipe import train as train
    from penwright.records import Generation as Generation
    from penwright.records import Score as Score
    from penwright.style.options import Restyle as Restyle
    from penwright.style_model import StyleModel as StyleModel
    from penwright.training.watching import Trained as Trained
    from penwright.training.watching import Watcher as Watcher

__version__ = VERSION

_EXPORTS = {
    "batch": "Ray generate_file",
    "comparison": "compare",
    "decoding.filters": "History",
    "decoding.strategies": "MBR Amateur Auto Beam Calibrated Cont Contrastive Diverse Greedy Sample",
    "decoding.strategy": "Strategy parse_any_strategy parse_strategy register",
    "decoding.tree": "Hypothesis Tree",
    "diffusion.samplers": "DDIM DDPM Denoise Unmask",
    "diffusion_model": "DiffusionModel",
    "errors": "InputError ModelError OptionError PenwrightError TrainingError",
    "inspection": "inspect",
    "loading": "load",
    "losses": "info_nce_loss mle_loss n_pairs_loss sequence_unlikelihood_loss simctg_loss unlikelihood_loss",
    "metrics": "Difference Metric SummedMetric UndefinedScoreError evaluate measure paired_test parse_metric",
    "metrics.annotators": "annotator",
    "model": "Model",
    "objectives": "AnalogBits CLAPS CoNT Control D3PM DiffusionLM DropoutCL MLE NaiveCL Parser SSMBA SimCTG "
    "Style Unlikelihood",
    "recipe": "train",
    "records": "Generation Score",
    "style.options": "Restyle",
    "style_model": "StyleModel",
    "training.watching": "Trained Watcher",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "hf":
        return importlib.import_module("penwright.hf")
    if name not in _HOMES:
        raise AttributeError(f"module 'penwright' has no attribute {name!r}")
    return getattr(importlib.import_module(f"penwright.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "hf", "__version__"]
