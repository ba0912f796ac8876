import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.rach.alike import once_if_alike

ROWS = st.sampled_from([[1, 2, 9], [1, 3, 9], [1, np.nan, 9]])


@given(st.lists(st.lists(ROWS, max_size=3), max_size=6))
def test_it_gives_what_the_work_would_whatever_came_before(tables):
    doubled = once_if_alike(lambda table: 2 * table)
    for rows in tables:
        table = np.array(rows, np.float32).reshape(-1, 3)[:, :2]
        np.testing.assert_array_equal(doubled(table), 2 * table.astype(float), strict=True)


def test_only_cells_that_agree_are_remembered_and_not_by_the_callers_array():
    kept, table = once_if_alike(lambda table: table), np.ones((2, 3))
    first = kept(table)
    table[1] = 5
    assert kept(np.ones((2, 3))) is first
    assert first.tolist() == [[1, 1, 1]] * 2
    assert kept(table.copy()) is not kept(table.copy())
