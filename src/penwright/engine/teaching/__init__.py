"""A model as training needs it: whole texts in, differentiable states out."""

from penwright.engine.teaching.corruption import Corrupter
from penwright.engine.teaching.grids import Grid
from penwright.engine.teaching.head import sum_over_head
from penwright.engine.teaching.masked import MaskedLM
from penwright.engine.teaching.pretrained import Pretrained
from penwright.engine.teaching.teacher import Reading, Teacher

__all__ = ["Corrupter", "Grid", "MaskedLM", "Pretrained", "Reading", "Teacher", "sum_over_head"]
