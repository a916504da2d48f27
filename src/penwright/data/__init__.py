"""Files in and out. Every command reads through this package, which imports neither torch nor NumPy."""

from penwright.data.lines import MAX_LINE_LENGTH
from penwright.data.parallel import Example, read_parallel
from penwright.data.results import write_jsonl
from penwright.data.rows import Row, read_records, read_rows, scan_rows
from penwright.data.writing import check_writable, write_csv, write_text

__all__ = [
    "MAX_LINE_LENGTH",
    "Example",
    "Row",
    "check_writable",
    "read_parallel",
    "read_records",
    "read_rows",
    "scan_rows",
    "write_csv",
    "write_jsonl",
    "write_text",
]
