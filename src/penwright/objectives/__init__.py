"""What a model can be trained for, a file to a method. Each has frozen options that build an `Objective`."""

from penwright.objectives.method import Method, parse_method
from penwright.objectives.mle import MLE
from penwright.objectives.simctg import SimCTG
from penwright.objectives.unlikelihood import Unlikelihood

__all__ = ["MLE", "Method", "SimCTG", "Unlikelihood", "parse_method"]
