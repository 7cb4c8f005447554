"""What can lie between a trainer and its service: distance, a broken link, and nginx."""

import asyncio
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import ROOT, eventually, free_port, program


@contextlib.contextmanager
def distant(address, round_trip):
    """The address of a relay, in a process of its own, that delays all traffic to `address`."""
    command = [sys.executable, "-m", __name__, address, str(round_trip / 2)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as relay:
        try:
            yield relay.stdout.readline().strip()
        finally:
            relay.kill()


NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{ listen 127.0.0.1:{port} http2; location / {{ grpc_pass {address}; {more} }} }}
}}
"""


@contextlib.contextmanager
def behind_nginx(address, more=""):
    """The address of an nginx with default limits, and the path of its error log."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        (folder / "nginx.conf").write_text(NGINX.format(port=port, address=address, more=more))
        command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
        with subprocess.Popen([*command, "-g", "error_log error.log;"]) as nginx:
            try:
                eventually((folder / "nginx.pid").exists)  # It is written once the port is open.
                yield f"127.0.0.1:{port}", folder / "error.log"
            finally:
                nginx.kill()


async def _carry(reader, writer, delay):
    """One direction of a connection. Chunks overlap in flight, as on a real link."""
    on_the_way = asyncio.Queue()

    async def deliver():
        with contextlib.closing(writer):
            while True:
                due, chunk = await on_the_way.get()
                await asyncio.sleep(due - time.monotonic())
                if not chunk:
                    return
                writer.write(chunk)

    delivery = asyncio.create_task(deliver())
    with contextlib.suppress(OSError):
        while chunk := await reader.read(2**20):
            on_the_way.put_nowait((time.monotonic() + delay, chunk))
    on_the_way.put_nowait((time.monotonic() + delay, b""))
    await delivery


async def _relay(address, delay):
    async def connect(near_reader, near_writer):
        await asyncio.sleep(2 * delay)  # TCP's handshake.
        with contextlib.closing(near_writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(*address.split(":"))
            await asyncio.gather(
                _carry(near_reader, far_writer, delay), _carry(far_reader, near_writer, delay)
            )

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_relay(sys.argv[1], float(sys.argv[2])))
