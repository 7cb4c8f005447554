"""The policy-gradient commands on a real local Ray cluster."""

from lrpilot.admin import Admin
from tests.sim.ray_cluster import ray_cluster
from tests.support import cli, library


def collected(address):
    with Admin(address) as admin:
        chunks = admin.history(run.run_id for run in admin.runs(name="minigolf"))
        steps = (past for chunk in chunks for past in chunk.steps)
        return sorted((past.decision.rate, past.observation.episode_return) for past in steps)


def test_ray_gives_the_results_of_one_process(serve, tmp_path):
    library("ray")
    compare = "sim pg --task=minigolf --baseline=fixed --contexts=4 --tuning-contexts=2 --json"

    def results(where, **options):
        address = serve().address
        shared = (where, f"--address={address}")
        cli("policy", "collect", "--task=minigolf", "--runs=6", *shared, check=True, **options)
        explored = collected(address)
        return explored, cli(*compare.split(), *shared, check=True, cwd=tmp_path, **options).stdout

    with ray_cluster() as (cluster, environment):
        on_ray = results(f"--ray={cluster}", env=environment)
    assert len(on_ray[0]) == 6 * 21
    assert on_ray == results("--workers=1")
