import base64
import os
import subprocess

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty

import lrpilot
from lrpilot.v1 import service_pb2 as pb
from tests.support import cli, free_port, program

TOKEN = "s3cret-token"
METHODS = pb.DESCRIPTOR.services_by_name["LearningRateService"].methods


def certificate(folder, name):
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=pilot"
    arguments = [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [program("openssl"), *arguments, "-out", cert, "-keyout", key],
        check=True,
        capture_output=True,
    )
    return cert, key


def test_every_method_needs_the_token_and_health_does_not(serve):
    server = serve(env={**os.environ, "LRPILOT_TOKEN": TOKEN})
    channel = server.channel()
    for method in METHODS:
        call = channel.stream_stream(
            f"/lrpilot.v1.LearningRateService/{method.name}", Empty.SerializeToString
        )
        for metadata in (None, [("authorization", f"Bearer {TOKEN}x")]):
            with pytest.raises(grpc.RpcError) as caught:
                list(call(iter([Empty()]), metadata=metadata))
            assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert server.healthy()
    for on_outage in ("continue", "wait", "raise"):
        with pytest.raises(lrpilot.ServiceError, match="set LRPILOT_TOKEN"):
            lrpilot.start(rate=0.1, address=server.address, on_outage=on_outage)


def test_tls_and_the_token_work_end_to_end_and_the_token_stays_secret(serve, tmp_path):
    cert, key = certificate(tmp_path, "ours")
    server = serve("--token", TOKEN, "--tls-cert", cert, "--tls-key", key)
    endpoint = lrpilot.Endpoint(server.address, token=TOKEN, tls_ca=cert)
    with lrpilot.start("secure", rate=0.1, address=endpoint, on_outage="raise") as run:
        run.step()
    listed = cli(
        *("runs", "list", "--json", "--address", server.address, "--tls-ca", cert),
        env={**os.environ, "LRPILOT_TOKEN": TOKEN},
    )
    assert run.id in listed.stdout
    saved = base64.b64decode(run.state_dict()["data"]).decode("latin-1")
    assert TOKEN not in saved + repr(endpoint) + server.log.read_text()

    with pytest.raises(lrpilot.UnavailableError, match="TLS"):
        lrpilot.start(rate=0.1, address=lrpilot.Endpoint(server.address, TOKEN), on_outage="raise")
    untrusted = lrpilot.Endpoint(server.address, TOKEN, certificate(tmp_path, "theirs")[0])
    misnamed = lrpilot.Endpoint(server.address.replace("127.0.0.1", "localhost"), TOKEN, cert)
    for endpoint in (untrusted, misnamed):
        for on_outage in ("continue", "wait"):
            with pytest.raises(lrpilot.UnavailableError, match="TLS"):
                lrpilot.start(rate=0.1, address=endpoint, on_outage=on_outage)


def test_the_token_does_not_leave_loopback_in_clear_text_unless_told():
    # An Endpoint only describes a service; nothing is dialled here.
    with pytest.raises(lrpilot.InvalidInputError, match="clear text") as caught:
        lrpilot.Endpoint("pilot.invalid:50051", TOKEN)
    assert TOKEN not in str(caught.value)
    assert lrpilot.Endpoint("grpcs://pilot.invalid:50051", TOKEN).uses_tls
    assert lrpilot.Endpoint("pilot.invalid:50051", TOKEN, allow_plaintext_token=True).token
    assert lrpilot.Endpoint("[::1]:50051", TOKEN).token


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--listen", "0.0.0.0:0"], "--allow-unauthenticated"),
        (["--listen", "[::]:0"], "--allow-unauthenticated"),
        (["--metrics", "0.0.0.0:0"], "--allow-unauthenticated"),
        (["--token", f"{TOKEN}\n"], "printable ASCII"),
        (["--tls-cert", __file__], "needs both"),
        (["--tls-cert", __file__, "--tls-key", __file__], "not a PEM certificate"),
        (
            ["--store", f"postgresql://me:{TOKEN}@127.0.0.1:{{port}}/runs"],
            "PostgreSQL store failed",
        ),
        (["--store", f"postgresql://me:{TOKEN}%zz@127.0.0.1:{{port}}/runs"], "percent-encode"),
        (["--store", f"postgresql://me:a@{TOKEN}@127.0.0.1:{{port}}/runs"], "percent-encode"),
        (["--store", f"mysql://me:{TOKEN}@127.0.0.1/runs"], "postgresql:// URL"),
    ],
)
def test_an_unsafe_or_broken_set_up_is_refused_without_its_secrets(tmp_path, arguments, cause):
    safe = ["--listen", "127.0.0.1:0", "--metrics", "off", "--store", tmp_path / "runs.db"]
    done = cli("serve", *safe, *(a.replace("{port}", str(free_port())) for a in arguments))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr
    assert TOKEN not in done.stdout + done.stderr
