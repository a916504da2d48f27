"""Strategies and models side by side, judged by metrics or by people."""

from penwright.comparison.ratings import Ratings, score_sheets
from penwright.comparison.results import Comparison, System
from penwright.comparison.running import compare
from penwright.comparison.sheets import check_sheet, write_sheet
from penwright.comparison.verdict import Verdict

__all__ = ["Comparison", "Ratings", "System", "Verdict", "check_sheet", "compare", "score_sheets", "write_sheet"]
