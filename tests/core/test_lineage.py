from hypothesis import given
from hypothesis import strategies as st

from lrpilot.core.lineage import roots

PARENTS = {"a": "", "b": "a", "c": "b", "d": "gone", "e": "gone", "f": "g", "g": "f", "h": "g"}


@given(st.permutations(list(PARENTS)))
def test_runs_that_grew_from_one_start_share_a_root_in_any_order(order):
    root_of = roots({run_id: PARENTS[run_id] for run_id in order})
    families = {
        "".join(run for run in PARENTS if root_of[run] == root) for root in root_of.values()
    }
    assert families == {"abc", "de", "fgh"}
