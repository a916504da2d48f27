"""The CPU back end: the stock model is traced into a short program, which Numba kernels run for any number of rows.

`trace` records the model, `program` lays the record out as tables, `weights` packs the matrices, and `kernels` runs
the tables. The kernels know no model, so `kernel_cache` builds them once per machine.
"""
