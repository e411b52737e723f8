"""Measures, arrays and params in files. Nothing here prints: notices are returned."""

from dia.files.read import read_array, read_measure, read_params, read_positions, read_query, read_state, unless_a_file
from dia.files.replace import check_writable, replacing
from dia.files.selection import Selection, names_file
from dia.files.write import check_result_path, write_state

__all__ = [
    "Selection",
    "check_result_path",
    "check_writable",
    "names_file",
    "read_array",
    "read_measure",
    "read_params",
    "read_positions",
    "read_query",
    "read_state",
    "replacing",
    "unless_a_file",
    "write_state",
]
