"""What `dia run` wrote in release 0.1.0 opens whole."""

import pytest

from dia.files import read_positions, read_query, read_state
from dia_runtime.state import State
from places import DATA

RESULTS = DATA / "0.1.0/results"
POINTS, QUERY = [[0, 3], [1, -1], [2, 0.25], [3, 1e-20]], [[0, 1], [1, 2], [2, 4]]
WEIGHTS, POSITIONS, QUERY_POSITIONS = [1 / 8, 2 / 8, 4 / 8, 1 / 8], [5, 2, 2, 7.5], [0, 1, 2]


@pytest.mark.parametrize("ending", ["csv", "tsv", "npy", "npz", "json"])
def test_a_stored_result_opens_whole(ending):
    state, notices = read_state(RESULTS / f"r.{ending}")
    assert notices == []
    assert state.context.points.tolist() == [[x, y / 3] for x, y in POINTS]
    if ending != "npy":
        assert (state.context.weights.tolist(), state.context.positions.tolist()) == (WEIGHTS, POSITIONS)
    if ending not in ("npz", "json"):
        (query, _), _ = read_query(RESULTS / f"r.query.{ending}")
        state = State(state.context, query, read_positions(RESULTS / f"r.query_positions.{ending}")[0])
    assert state.query.tolist() == [[x, y / 3] for x, y in QUERY]
    assert state.query_positions.tolist() == QUERY_POSITIONS
