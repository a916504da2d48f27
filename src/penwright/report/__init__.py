"""Results as pages and charts that need nothing but themselves."""

from penwright.report.charts import Point, Series, chart
from penwright.report.comparison import comparison_chart, comparison_page
from penwright.report.inspection import inspection_page
from penwright.report.pages import check_report, write_report

__all__ = [
    "Point",
    "Series",
    "chart",
    "check_report",
    "comparison_chart",
    "comparison_page",
    "inspection_page",
    "write_report",
]
