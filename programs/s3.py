"""A real S3 server on loopback, SeaweedFS from conda-forge, and a proxy that puts faults in front of it."""

import json
import os
import socket
import socketserver
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

from programs import once
from rabbet.toolchain.downloading import unpack_packages

WRITER, READER = ("writer-key-id", "writer-secret-4711"), ("reader-key-id", "reader-secret-4712")
_SERVICES = ("master", "volume", "filer", "s3")
_FULL = b"HTTP/1.1 507 Insufficient Storage\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


def seaweedfs() -> Path:
    def fetch(out: Path) -> None:
        out.mkdir()
        unpack_packages([("seaweedfs", "4.18")], str(out))

    return once("seaweedfs", fetch) / "seaweedfs" / "bin" / "weed"


def environment_for(port: int, credentials: tuple[str, str] = WRITER) -> dict[str, str]:
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL", "AWS_REGION", "NO_PROXY")
    return dict(zip(names, (*credentials, f"http://127.0.0.1:{port}", "us-east-1", "127.0.0.1"), strict=True))


@contextmanager
def s3_server(directory: Path, bucket: str) -> Iterator[tuple[int, object]]:
    """Its port, and boto3's client for it."""
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for (key, secret), actions in ((WRITER, ["Admin", "Read", "List", "Write"]), (READER, ["Read", "List"]))
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    with ExitStack() as sockets:
        names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        ports = {name: sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    command = [seaweedfs(), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=.", "-s3.config=s3.json"]
    command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-volume.minFreeSpace=0"]
    command += ["-volume.max=32", "-master.volumeSizeLimitMB=256"]
    command += ["-master.raftHashicorp", "-master.electionTimeout=100ms", "-master.heartbeatInterval=50ms"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (directory / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log, env={"PATH": os.environ["PATH"]})
    try:
        yield ports["s3.port"], _once_it_stores(ports["s3.port"], bucket)
    finally:
        server.kill()
        server.wait()


def _once_it_stores(port: int, bucket: str) -> object:
    settings = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={})
    session = boto3.Session(*WRITER, region_name="us-east-1")
    client = session.client("s3", endpoint_url=f"http://127.0.0.1:{port}", config=settings)
    deadline = time.monotonic() + 90
    while True:
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=bucket)
            # A new server takes a few dozen uploads, and then stalls until it is 15 seconds old.
            for _ in range(100):
                client.put_object(Bucket=bucket, Key="probe", Body=bytes(4096))
            return client
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


@contextmanager
def proxy(port: int, *, latency: float = 0, is_full: bool = False, longest_reply: int = 1 << 40) -> Iterator[int]:
    """Its own port. It delays each request, answers uploads as a full store does, or hangs up within a reply."""

    def pass_replies(server: socket.socket, client: socket.socket) -> None:
        with suppress(OSError):
            while data := server.recv(1 << 20):
                client.sendall(data[:longest_reply])
                if len(data) > longest_reply:
                    break
            client.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                for end in (server, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=pass_replies, args=(server, self.request), daemon=True).start()
                is_refused = False
                while data := self.request.recv(1 << 20):
                    time.sleep(latency * data.startswith((b"GET ", b"PUT ")))
                    if is_full and data.startswith(b"PUT "):
                        is_refused = True
                        self.request.sendall(_FULL)
                    elif not is_refused:
                        server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, block_on_close, request_queue_size = True, False, 256

    with Server(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield listening.server_address[1]
        finally:
            listening.shutdown()
