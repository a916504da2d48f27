"""The built-in strategies, one family to a file. Importing them registers their names."""

from penwright.decoding.strategies.amateur import Amateur
from penwright.decoding.strategies.auto import Auto
from penwright.decoding.strategies.beam import Beam, Diverse
from penwright.decoding.strategies.cont import Cont
from penwright.decoding.strategies.contrastive import Calibrated, Contrastive
from penwright.decoding.strategies.greedy import Greedy
from penwright.decoding.strategies.mbr import MBR
from penwright.decoding.strategies.sampling import Sample

__all__ = ["MBR", "Amateur", "Auto", "Beam", "Calibrated", "Cont", "Contrastive", "Diverse", "Greedy", "Sample"]
