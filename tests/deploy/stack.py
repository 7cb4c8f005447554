"""Runs docker-compose.yml's services as plain processes, each address moved to loopback."""

import collections
import json
import os
import re
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request

import yaml

from tests.support import LRPILOT, ROOT, eventually, free_port, program

SCRAPE_SECONDS = 0.25
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def compose(*profiles, **variables):
    """The file as Compose resolves it, with only these variables set."""
    command = [program("docker-compose"), "--env-file", os.devnull]
    command += [f"--profile={name}" for name in profiles]
    environment = {"PATH": os.environ["PATH"], **variables}
    return json.loads(
        subprocess.check_output([*command, "config", "--format=json"], cwd=ROOT, env=environment)
    )


class Stack:
    def __init__(self, services, folder):
        self.services = services
        self.folder = folder
        self.ports = collections.defaultdict(free_port)  # By service and port in the container.
        self.processes = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            process.wait(30)

    def local(self, text, service=None):
        """`text` with addresses of the compose network, as `service` sees them, on loopback."""

        def moved(found):
            host = found[1] if found[1] in self.services else service
            return f"127.0.0.1:{self.ports[host, int(found[2])]}"

        hosts = "|".join(map(re.escape, ["0.0.0.0", "127.0.0.1", *self.services]))
        return re.sub(rf"({hosts}):(\d+)", moved, text)

    def published(self, name):
        [port] = self.services[name]["ports"]
        return self.local(f"{name}:{port['target']}")

    def start_lrpilot(self, name):
        (self.folder / name / "policies").mkdir(parents=True)  # As the image has it.
        self._start(
            name, [*LRPILOT, *(self.local(a, name) for a in self.services[name]["command"])]
        )

    def start_haproxy(self):
        [config] = self.services["haproxy"]["volumes"]
        self._start("haproxy", [program("haproxy"), "-f", config["source"]])

    def start_prometheus(self):
        """With the real jobs and rules, but quicker, and with no look-up of the replicas."""
        source = ROOT / "deploy/prometheus"
        config = yaml.safe_load(self.local((source / "prometheus.yml").read_text()))
        config["global"] = dict.fromkeys(config["global"], f"{SCRAPE_SECONDS * 1000:.0f}ms")
        config["rule_files"] = [str(source / name) for name in config["rule_files"]]
        for job in config["scrape_configs"]:
            job.pop("dns_sd_configs", None)
            for group in job["static_configs"]:
                assert all(target.startswith("127.0.0.1:") for target in group["targets"])
        path = self.folder / "prometheus.yml"
        path.write_text(yaml.safe_dump(config))
        listen = f"--web.listen-address={self.published('prometheus')}"
        options = [f"--config.file={path}", "--storage.tsdb.path=data", listen]
        self._start("prometheus", [program("prometheus"), *options])

    def is_healthy(self, name):
        """By the service's own health check. The other images' programs are BusyBox's."""
        _, tool, *arguments = self.services[name]["healthcheck"]["test"]
        script = str(ROOT / "deploy/healthcheck.py")
        port = lambda found: str(self.ports[name, int(found[0])])  # noqa: E731
        arguments = [re.sub(r"\b\d{4,5}\b", port, argument) for argument in arguments]
        arguments = [script if a == "/opt/healthcheck.py" else a for a in arguments]
        command = [sys.executable] if tool == "python" else [program("busybox"), tool]
        return subprocess.run([*command, *arguments], capture_output=True).returncode == 0

    def wait_until_healthy(self, name):
        eventually(lambda: self.processes[name].poll() is not None or self.is_healthy(name), 60)
        assert self.processes[name].poll() is None, self.log(name)

    def prometheus(self, endpoint, **parameters):
        """The `data` of an API call, or None until Prometheus is up."""
        url = f"http://{self.published('prometheus')}/api/v1/{endpoint}"
        try:
            with DIRECT.open(f"{url}?{urllib.parse.urlencode(parameters)}", timeout=30) as reply:
                return json.load(reply)["data"]
        except urllib.error.URLError as error:
            assert getattr(error, "code", 503) == 503, (parameters, error.read())
            return None

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _start(self, name, command):
        given = self.services[name].get("environment", {})
        environment = os.environ | {key: self.local(value, name) for key, value in given.items()}
        (self.folder / name).mkdir(exist_ok=True)
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                command, env=environment, cwd=self.folder / name, stdout=log, stderr=log
            )
