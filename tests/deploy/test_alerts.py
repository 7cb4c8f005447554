import subprocess
from pathlib import Path

from tests.support import ROOT, program


def test_the_configuration_and_its_rules_load():
    config = ROOT / "deploy/prometheus/prometheus.yml"
    subprocess.run([program("promtool"), "check", "config", config], check=True)


def test_each_alert_fires_when_it_should_and_only_then():
    cases = Path(__file__).with_name("alert_cases.yml")
    subprocess.run([program("promtool"), "test", "rules", cases], check=True)
