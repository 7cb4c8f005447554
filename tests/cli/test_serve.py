import os
import sqlite3

import pytest

from lrpilot.cli.serve import serve as command
from lrpilot.v1.addresses import is_loopback
from tests.support import cli


def refused(tmp_path, *arguments, **options):
    safe = ["--listen", "127.0.0.1:0", "--metrics", "off", "--store", tmp_path / "runs.db"]
    done = cli("serve", *safe, *arguments, **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


def test_a_port_in_use_is_one_line(tmp_path, shared_server):
    for option, taken in (
        ("--listen", shared_server.address),
        ("--metrics", shared_server.metrics),
    ):
        assert f"{taken}: address already in use; choose another with {option}" in refused(
            tmp_path, option, taken
        )


@pytest.mark.parametrize("address", ["50051", "localhost", "127.0.0.1:99999", "http://localhost:1"])
def test_a_malformed_address_is_one_line(tmp_path, address):
    assert "HOST:PORT" in refused(tmp_path, "--listen", address)


def test_a_file_that_is_not_our_store_is_refused_and_left_alone(tmp_path):
    notes, other = tmp_path / "notes.txt", tmp_path / "other.db"
    notes.write_text("not a database\n" * 100)
    with sqlite3.connect(other) as database:
        database.execute("CREATE TABLE orders (id)")
    for file, cause in ((notes, "not a database"), (other, "another program's tables")):
        before = file.read_bytes()
        assert cause in refused(tmp_path, "--store", file)
        assert file.read_bytes() == before


def test_the_defaults_are_on_loopback_and_each_setting_has_a_variable(tmp_path):
    options = {option.name: option for option in command.params}
    assert is_loopback(options["listen"].default)
    assert is_loopback(options["metrics"].default)
    for name in options.keys() - {"as_json", "exit_with_stdin"}:
        assert options[name].envvar == f"LRPILOT_{name.upper()}"
    assert "needs both" in refused(tmp_path, env={**os.environ, "LRPILOT_TLS_KEY": __file__})
