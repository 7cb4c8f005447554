import contextlib
import json
import signal
import sqlite3
import subprocess
import urllib.request
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from lrpilot.v1.service_pb2_grpc import LearningRateServiceStub
from tests.support import LRPILOT


class Server:
    """A real `lrpilot serve` process. It keeps its addresses and store through restarts."""

    def __init__(self, folder, *arguments, store=None, **popen):
        self.address = self.metrics = "127.0.0.1:0"
        self.store = str(store or folder / "runs.db")
        self.log = folder / "server.log"
        self.arguments = [str(argument) for argument in arguments]
        self._popen = popen
        self.process = None
        self.start()

    def start(self):
        command = [*LRPILOT, "serve", "--json", "--exit-with-stdin", "--store", self.store]
        command += ["--listen", self.address, "--metrics", self.metrics, *self.arguments]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, **self._popen
            )
        ready = self.process.stdout.readline()
        assert ready, self.log.read_text()
        self.address, self.metrics = json.loads(ready).values()

    def kill(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        code = self.process.wait(30)
        self.process.stdin.close()
        self.process.stdout.close()
        return code

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def wipe(self):
        """Delete the SQLite store of a server that is stopped."""
        for file in Path(self.store).parent.glob("runs.db*"):
            file.unlink()

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.store)) as db, db:
            return db.execute(statement, values).fetchall()

    def back_up(self):
        """A function that stops the server, restores its store as it is now, and starts it."""
        backup = Path(self.store).with_name("backup.db")
        self.sql("VACUUM INTO ?", str(backup))

        def restore():
            self.kill()
            self.wipe()
            backup.rename(self.store)
            self.start()

        return restore

    def channel(self):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        return grpc.insecure_channel(self.address, options)

    def stub(self):
        return LearningRateServiceStub(self.channel())

    def healthy(self):
        with self.channel() as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 10)
        return reply.status == reply.SERVING

    def scrape(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.metrics}/metrics", timeout=10) as page:
            return page.read().decode()

    def samples(self, name, **labels):
        return [
            sample
            for family in text_string_to_metric_families(self.scrape())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
