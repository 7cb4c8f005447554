"""The README, the docs and the package, as a newcomer meets them."""

import json
import os
import re
import shlex
import subprocess
import sys
import zipfile

import pytest

from lrpilot.core.controllers import CONTROLLERS
from tests.support import ROOT, library, program

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_readme_example_learns_its_values(anywhere):
    environment = {**os.environ, "LRPILOT_ADDRESS": anywhere or ""}
    printed = run(sys.executable, "-c", blocks("README.md", "python")[0], env=environment)
    values = [float(number) for number in re.findall(r"[\d.]+", printed)]
    assert values == pytest.approx([k / 6 for k in range(1, 6)], abs=0.03)


def test_the_grpcurl_walk_through_gives_the_replies_that_it_shows(serve):
    grpcurl, address = program("grpcurl"), serve().address
    [session] = blocks("docs/protocol.md", "console")
    exchanges = [
        part.partition("\n") for part in session.replace("\\\n", "").split("$ grpcurl ")[1:]
    ]
    assert len(exchanges) >= 3
    for arguments, _, shown in exchanges:
        reply = run(grpcurl, *shlex.split(arguments.replace("127.0.0.1:50051", address)))
        assert json.loads(reply) == json.loads(shown)


def test_the_proto_passes_buf_lint():
    assert run(program("buf"), "lint", cwd=ROOT / "proto") == ""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_controller_is_documented():
    page = (ROOT / "docs/controllers.md").read_text()
    assert [name for name in CONTROLLERS if f"`{name}`" not in page] == []


def test_the_wheel_works_outside_the_checkout(tmp_path):
    library("hatchling")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    # -S keeps the editable install's path hooks out.
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([f"{tmp_path}/site", *libraries])}
    script = (
        "import lrpilot, lrpilot.admin, lrpilot.sim, lrpilot.cli.common as cli\n"
        "with cli.service(None) as address:\n"
        "    print(lrpilot.sim.__file__, lrpilot.start(rate=1, address=address).step() > 0)\n"
        "    print(*sorted(p.name for p in lrpilot.admin.Admin(address).policies()))"
    )
    assert run(sys.executable, "-S", "-c", script, cwd=tmp_path, env=environment).splitlines() == [
        f"{tmp_path}/site/lrpilot/sim/__init__.py True",
        "cartpole minigolf navigation2d",
    ]
