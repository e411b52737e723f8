"""Measures, arrays and params in files. Nothing here prints: notices are returned."""

from dia.files.read import names_file, read_array, read_measure, read_params, read_query, read_state
from dia.files.replace import check_writable, replacing
from dia.files.write import check_result_path, write_state

__all__ = [
    "check_result_path",
    "check_writable",
    "names_file",
    "read_array",
    "read_measure",
    "read_params",
    "read_query",
    "read_state",
    "replacing",
    "write_state",
]
