import os
import subprocess
import sys

import pytest

import lrpilot
from lrpilot.admin import Admin
from lrpilot.core.errors import InvalidInputError, NotFoundError
from lrpilot.core.meta import policy_file
from lrpilot.core.meta.library import PolicyLibrary
from tests.core.meta.toy import stump

POOR = {"gradient": [1, 0], "episode_return": -5}


def start(server, policy):
    return lrpilot.start(
        rate=0.1,
        controller="fqi",
        options={"policy": policy},
        address=server.address,
        on_outage="wait",
    )


def test_a_running_service_follows_its_folder_and_outlives_bad_files(serve, tmp_path):
    server = serve("--policies", tmp_path)
    with pytest.raises(lrpilot.LrpilotError, match=r"no policy 'mine'.*minigolf"):
        start(server, "mine")
    content = policy_file.write(stump(poor=0.4), tmp_path / "mine.npz")
    with start(server, "mine") as old:
        (tmp_path / "mine.npz").write_bytes(content[:-30])
        with pytest.raises(lrpilot.LrpilotError, match=r"'mine\.npz' is refused"):
            start(server, "mine")
        with Admin(server.address) as admin:
            assert [info.name for info in admin.policies() if info.error] == ["mine"]

        policy_file.write(stump(poor=0.9), tmp_path / "mine.npz")
        with start(server, "mine") as new:
            assert (old.step(**POOR), new.step(**POOR)) == (0.4, 0.9)

        (tmp_path / "mine.npz").unlink()
        server.restart()
        assert (old.step(**POOR), old.reason) == (0.4, "learned step")


def test_a_service_opens_no_path_that_a_client_names(tmp_path):
    (tmp_path / "served").mkdir()
    policy_file.write(stump(), tmp_path / "private.npz")
    for name in (str(tmp_path / "private.npz"), "../private", "../private.npz"):
        with pytest.raises(NotFoundError):
            PolicyLibrary(tmp_path / "served").get(name)
    _, policy = PolicyLibrary(allow_paths=True).get(str(tmp_path / "private.npz"))
    assert policy.metadata == stump().metadata


def test_a_folders_policy_takes_the_place_of_a_shipped_one(tmp_path):
    policy_file.write(stump(), tmp_path / "minigolf.npz")
    assert PolicyLibrary(tmp_path).get("minigolf")[1].metadata == stump().metadata


def test_a_run_finds_its_policy_under_another_name_but_never_takes_other_content(tmp_path):
    digest = policy_file.digest(policy_file.write(stump(poor=0.4), tmp_path / "renamed.npz"))
    policy_file.write(stump(poor=0.9), tmp_path / "mine.npz")
    assert PolicyLibrary(tmp_path).get("mine", digest)[1].metadata.steps == [0.2, 0.4]
    with pytest.raises(NotFoundError, match="that this run started on"):
        PolicyLibrary(tmp_path).get("mine", "0" * 64)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_what_is_not_a_file_is_refused_without_being_opened(tmp_path, make):
    make(tmp_path / "odd.npz")
    with pytest.raises(InvalidInputError, match="not a regular file"):
        PolicyLibrary(tmp_path).get("odd")


def test_importing_the_library_loads_nothing_heavy():
    code = "import sys, lrpilot.core.meta.library; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "sklearn", "scipy"} & set(loaded)
