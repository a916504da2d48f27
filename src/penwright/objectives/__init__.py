"""What a model can be trained for. Each `Method` is frozen options that build an `Objective`."""

from penwright.objectives.claps import CLAPS
from penwright.objectives.cont import CoNT
from penwright.objectives.denoising import D3PM, AnalogBits, Control, DiffusionLM
from penwright.objectives.fine_tuning import FineTuning
from penwright.objectives.in_batch import SSMBA, DropoutCL, NaiveCL
from penwright.objectives.method import Method, parse_method
from penwright.objectives.mle import MLE
from penwright.objectives.parser import Parser
from penwright.objectives.simctg import SimCTG
from penwright.objectives.styling import Style
from penwright.objectives.unlikelihood import Unlikelihood

__all__ = [
    "CLAPS",
    "D3PM",
    "MLE",
    "SSMBA",
    "AnalogBits",
    "CoNT",
    "Control",
    "DiffusionLM",
    "DropoutCL",
    "FineTuning",
    "Method",
    "NaiveCL",
    "Parser",
    "SimCTG",
    "Style",
    "Unlikelihood",
    "parse_method",
]
