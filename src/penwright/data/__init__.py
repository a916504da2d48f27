"""Files in and out. Every command reads through this package, which imports neither torch nor NumPy."""

from penwright.data.lines import MAX_LINE_LENGTH
from penwright.data.parallel import Example, read_parallel
from penwright.data.rows import Row, read_rows
from penwright.data.writing import write_jsonl

__all__ = ["MAX_LINE_LENGTH", "Example", "Row", "read_parallel", "read_rows", "write_jsonl"]
