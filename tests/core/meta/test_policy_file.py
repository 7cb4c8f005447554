import contextlib
import io
import math
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrpilot
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta import policy_file
from lrpilot.core.meta.library import SHIPPED
from tests.core.meta.toy import stump
from tests.support import ROOT

GOOD = policy_file.encode(stump())


def altered(array, index, value):
    values = getattr(stump().forests, array).copy()
    values[index] = value
    return policy_file.encode(stump(**{array: values}))


def repacked(**changes):
    file = io.BytesIO()
    np.savez_compressed(file, **{**np.load(io.BytesIO(GOOD)), **changes})
    return file.getvalue()


def zipped(name, content, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def header_only(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def with_metadata(**changes):
    return policy_file.encode(stump(**changes))


def ladder(rungs):
    """Two trees in which each node has a leaf on its left."""
    size = 2 * rungs + 1
    feature = np.tile([0, -1] * rungs + [-1], 2).astype(np.int16)
    right = np.where(feature == 0, np.arange(2 * size) + 2, 0).astype(np.uint32)
    roots = np.array([0, size], np.uint32)
    return repacked(feature=feature, right=right, value=np.zeros(2 * size), roots=roots)


BAD_FILES = {
    "empty": (lambda: b"", "truncated"),
    "truncated": (lambda: GOOD[: len(GOOD) // 2], "truncated"),
    "text": (lambda: b"not a policy", "not a .npz"),
    "other arrays": (lambda: zipped("weights.npy", header_only((0,))), "not an lrpilot policy"),
    "other format": (lambda: with_metadata(format="other"), "not an lrpilot policy"),
    "newer": (lambda: with_metadata(version=3, steps="new"), "format version 3"),
    "pickle": (lambda: repacked(value=np.array([{}])), "plain arrays"),
    "oversized": (lambda: GOOD + bytes(2**25), "larger than 32 MiB"),
    "oversized unpacked": (lambda: repacked(value=np.zeros(2**22)), "32 MiB unpacked"),
    "oversized header": (lambda: zipped("value.npy", header_only((10**15,))), "damaged"),
    "bzip2": (lambda: zipped("value.npy", b"", zipfile.ZIP_BZIP2), "compression"),
    "wrong type": (lambda: repacked(right=np.zeros(14)), "right is not a vector of uint32"),
    "short array": (lambda: repacked(value=np.zeros(13)), "differ in length"),
    "one forest": (lambda: repacked(roots=np.zeros(1, np.uint32)), "two equal forests"),
    "root past the end": (lambda: altered("roots", 1, 14), "root's index is out of range"),
    "child past the end": (lambda: altered("right", 7, 14), "node's index is out of range"),
    "child in another tree": (lambda: altered("right", 0, 8), "node's index is out of range"),
    "cycle": (lambda: altered("right", 4, 0), "cycle"),
    "loop": (lambda: altered("right", 4, 4), "cycle"),
    "shared child": (lambda: altered("right", 1, 4), "do not form trees"),
    "too deep": (lambda: ladder(1001), "over 1000 levels"),
    "unknown feature": (lambda: altered("feature", 0, 5), "feature's index"),
    "negative feature": (lambda: altered("feature", 0, -3), "feature's index"),
    "NaN leaf": (lambda: altered("value", 2, math.nan), "NaN"),
    "infinite threshold": (lambda: altered("value", 0, math.inf), "infinite"),
    "unknown step": (lambda: altered("value", 1, 1e30), "step is out of range"),
    "NaN step": (lambda: with_metadata(steps=[0.1, math.nan]), r"steps\[1\]"),
    "negative step": (lambda: with_metadata(cautious_step=-1), "cautious_step"),
    "falling steps": (lambda: with_metadata(steps=[0.2, 0.1]), "do not rise"),
    "short fence": (lambda: with_metadata(fence=[(0, 1)]), "does not match"),
    "empty fence": (lambda: with_metadata(fence=[(1, 1)] * 5), "holds nothing"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_refused_by_name_with_the_cause(fault):
    make, cause = BAD_FILES[fault]
    with pytest.raises(InvalidInputError, match=f"'mine.npz' is refused: .*{cause}"):
        policy_file.decode(make(), "mine.npz")


def test_a_policy_survives_the_round_trip(tmp_path):
    policy_file.write(stump(), tmp_path / "a.npz")
    policy = policy_file.decode(policy_file.read(tmp_path / "a.npz"), "a.npz")
    assert policy.metadata == stump().metadata
    assert [policy.best_step([value, 0, 0, 0, 0]) for value in (-1, -0.999)] == [0.4, 0.2]
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


def test_a_policy_that_would_be_refused_does_not_replace_a_file(tmp_path):
    (tmp_path / "a.npz").write_bytes(GOOD)
    with pytest.raises(InvalidInputError):
        policy_file.write(stump(steps=[]), tmp_path / "a.npz")
    assert (tmp_path / "a.npz").read_bytes() == GOOD


@settings(max_examples=300)
@given(st.sampled_from(["feature", "right", "value"]), st.integers(0, 13), st.integers(-3, 15))
def test_any_forest_that_is_accepted_picks_a_candidate(array, index, value):
    with contextlib.suppress(InvalidInputError):
        policy = policy_file.decode(
            altered(array, index, abs(value) if array == "right" else value), "a"
        )
        for state in (-20.0, 20.0):
            assert policy.best_step([state] * 5) in (0.2, 0.4)


@settings(max_examples=300)
@given(st.integers(0, len(GOOD) - 1), st.integers(0, 255))
def test_a_changed_byte_is_refused_or_changes_nothing(index, byte):
    with contextlib.suppress(InvalidInputError):
        policy = policy_file.decode(GOOD[:index] + bytes([byte]) + GOOD[index + 1 :], "a")
        assert policy_file.encode(policy) == GOOD


def test_a_file_of_format_version_1_still_gives_the_steps_that_it_gave():
    """Users keep such files. Never regenerate this one, and never change these answers."""
    options = {"policy": ROOT / "tests/fixtures/policy-v1.npz", "update_rule": "plain gradient"}
    with lrpilot.start(rate=0.1, controller="fqi", options=options, horizon=9) as run:
        rates = [
            run.step(
                params=[x, -x / 2],
                gradient=[-k * x, k * x / 2],
                episode_return=-k * x * x,
                context=[k],
            )
            for x, k in [(1.0, 1.2), (0.5, 2.0), (-0.8, 3.0), (0.1, 3.8), (1e6, 2.0)]
        ]
    assert rates == [
        0.6556113603423502,
        0.481900912521859,
        0.26732767271697877,
        0.2098456155218396,
        0.07646711689270048,
    ]


@pytest.mark.parametrize("name", ["navigation2d", "minigolf", "cartpole"])
def test_each_shipped_policy_is_small_and_says_where_it_came_from(name):
    content = (SHIPPED / f"{name}.npz").read_bytes()
    assert len(content) < 3_000_000
    metadata = policy_file.decode(content, name).metadata
    assert metadata.update_rule == "normalised natural gradient"
    assert (metadata.provenance["run_name"], metadata.provenance["runs"]) == (name, 2000)
