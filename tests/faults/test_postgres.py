"""What lies between a server and its database: a pooler, a failover and a lost host."""

import contextlib
import os
import signal

import grpc
import pytest

from lrpilot.admin import Admin
from lrpilot.server.store import open_store
from lrpilot.server.store.records import StoreError
from lrpilot.v1 import service_pb2 as pb
from tests.support import eventually, library
from tests.support.postgres import Postgres, name_in, url
from tests.support.wire import open_run, step, stored_rates

BACKOFF = {"beta": "1"}  # The rate at step k is 1 / (k + 1).
SILENCE = "lrpilot.server.store.postgres_connection.SILENCE_SECONDS"


def test_replicas_work_through_pgbouncer_and_leave_its_sessions_as_they_were(serve, postgres):
    database = name_in(postgres.new_database())
    with postgres.pooled() as port:
        replicas = [serve(store=url(database, port)) for _ in range(2)]
        stubs = [replica.stub() for replica in replicas]
        runs = [open_run(stubs[number % 2], options=BACKOFF) for number in range(12)]
        rates = [step(stubs[k // 15], runs[0], k).rate for k in range(1, 30)]
        assert rates == stored_rates(replicas[0].address, runs[0]) == [1 / k for k in range(2, 31)]
        stubs[0].CloseRun(pb.CloseRunRequest(run_id=runs[0]))
        assert Admin(replicas[1].address).delete(runs).deleted_ids == runs[:1]
        eventually(lambda: postgres.sql("SELECT count(*) FROM history", database) == [(0,)])
        with library("psycopg").connect(url(database, port), autocommit=True) as other:
            for _ in range(2):
                left = "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'timeout'"
                assert other.execute(left).fetchall() == []
        for replica in replicas:
            assert replica.samples("lrpilot_store_errors_total")[0].value == 0


def test_a_server_follows_the_primary_through_a_failover(serve, request):
    first = Postgres()
    request.addfinalizer(first.remove)
    database = name_in(first.new_database())
    bystander, successor = Postgres(first), Postgres(first)
    request.addfinalizer(bystander.remove)
    request.addfinalizer(successor.remove)
    server = serve(store=url(database, first.port, bystander.port, successor.port))
    stub = server.stub()
    run = open_run(stub, options=BACKOFF)
    step(stub, run, 1)
    [(written,)] = first.sql("SELECT pg_current_wal_lsn()::text")
    eventually(lambda: successor.sql(f"SELECT pg_last_wal_replay_lsn() >= '{written}'")[0][0])

    first.stop()
    for _ in range(2):  # The second looks for a host, and finds only standbys.
        with pytest.raises(grpc.RpcError):
            step(stub, run, 2)
    successor.promote()
    eventually(server.healthy)
    assert step(stub, run, 2).rate == 1 / 3
    assert stored_rates(server.address, run) == [1 / 2, 1 / 3]


def test_a_session_that_can_no_longer_write_is_left(postgres):
    with contextlib.closing(open_store(postgres.new_database())) as store:
        store.execute("SET default_transaction_read_only = on")
        with pytest.raises(StoreError, match="read-only"):
            store.check()
        store.check()
        store.execute("SET default_transaction_read_only = on")
        store.maintain()
        store.check()


def test_a_host_that_takes_a_statement_and_falls_silent_is_given_up(postgres, monkeypatch):
    with contextlib.closing(open_store(postgres.new_database())) as store:
        [(backend,)] = store.execute("SELECT pg_backend_pid()")
        os.kill(backend, signal.SIGSTOP)  # Its kernel still answers, so TCP sees nothing wrong.
        try:
            with monkeypatch.context() as patch, pytest.raises(StoreError, match="no answer"):
                patch.setattr(SILENCE, 0.2)
                store.check()
            store.check()
        finally:
            os.kill(backend, signal.SIGCONT)


def test_a_statement_that_is_given_up_does_not_stay_in_the_database(postgres, monkeypatch):
    location = postgres.new_database()
    store = open_store(location)
    with contextlib.closing(store), library("psycopg").connect(location) as locker:
        locker.execute("LOCK TABLE heads")
        monkeypatch.setattr(SILENCE, 0.3)
        with pytest.raises(StoreError, match="no answer"):
            store.revisions([1])
        eventually(lambda: not postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
