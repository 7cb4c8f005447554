import contextlib
import sqlite3

from tests.support.wire import open_run, step, stored_rates


def test_a_backup_of_a_serving_store_restores_whole(serve, location, request, tmp_path):
    stub = serve(store=location).stub()
    run = open_run(stub, options={"beta": "1"})
    rates = [step(stub, run, number).rate for number in range(1, 200)]
    if location.startswith("postgresql://"):
        backup = request.getfixturevalue("postgres").copy_database(location)
    else:
        backup = tmp_path / "backup.db"
        with contextlib.closing(sqlite3.connect(location)) as live:
            live.execute("VACUUM INTO ?", [str(backup)])
    restored = serve(store=backup)
    assert stored_rates(restored.address, run) == rates
    assert step(restored.stub(), run, 200).rate == 1 / 201
    assert step(restored.stub(), open_run(restored.stub(), "constant"), 1).rate == 1.0
