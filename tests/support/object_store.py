"""A real SeaweedFS on loopback, and a proxy in front of it that counts requests and fails on demand."""

import http.client
import json
import shutil
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import obstore
import polars as pl
import pytest
from obstore.store import S3Store

from gpulens_core.tables import SCHEMAS
from support.broker import HOST, MissingTool, free_port
from support.workers import wait_until

BUCKET, KEY_ID, SECRET = "gpulens", "TESTKEYID7Q2", "test-secret-9f3k"
_PARTS = ("master", "volume", "filer", "s3")
_PORTS = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]


def environ(port):
    """With an endpoint and static keys, no client looks for either anywhere else."""
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": HOST,
        "no_proxy": HOST,
    }


class Seaweed:
    """`with Seaweed(folder) as server:` runs one. Put `server.environ` into the environment to use it."""

    def __init__(self, folder):
        if not (weed := shutil.which("weed")):
            raise MissingTool("The S3 tests need `weed`: micromamba install -c conda-forge seaweedfs")
        ports = set()
        while len(ports) < len(_PORTS):
            ports.add(free_port())
        self._ports = dict(zip(_PORTS, ports, strict=True))
        self._folder, self.port = folder, self._ports["s3.port"]
        self.environ = environ(self.port)
        keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        users = {"identities": [{"name": "test", "credentials": keys, "actions": ["Admin"]}]}
        (folder / "users.json").write_text(json.dumps(users))
        self._command = [
            *(weed, "server", "-s3", "-dir=.", "-s3.config=users.json", f"-ip={HOST}", f"-ip.bind={HOST}"),
            *("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.iam=false", "-master.peers=none"),
            *("-master.volumeSizeLimitMB=4096", "-volume.max=32", "-volume.minFreeSpace=0"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{name}={port}" for name, port in self._ports.items()),
        ]

    def __enter__(self):
        env = {"HOME": str(self._folder)}
        with (self._folder / "weed.log").open("ab") as log:
            self.process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log, env=env)
        try:
            wait_until(self._takes_a_file)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for part in _PARTS:  # no flag moves these
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(
                missing_ok=True
            )

    def _takes_a_file(self):
        """The first put makes the bucket. A new server holds the second for some 15 s."""
        assert self.process.poll() is None, (self._folder / "weed.log").read_text()[-2000:]
        with suppress(obstore.exceptions.BaseError, OSError):
            return [obstore.put(self._client(), name, b"yes") for name in ("first", "second")]

    def _options(self):
        keys = {"access_key_id": KEY_ID, "secret_access_key": SECRET, "region": "us-east-1"}
        return {**keys, "endpoint": f"http://{HOST}:{self.port}"}

    def _client(self):
        options = {**self._options(), "aws_endpoint_url_s3": f"http://{HOST}:{self.port}"}
        return S3Store(
            BUCKET, **options, client_options={"allow_http": True}, retry_config={"max_retries": 0}
        )

    def location(self):
        """For --store. No other test uses it."""
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def objects(self, location):
        """Each key below that location, with its bytes. Like `plain_glob`, it passes by any proxy."""
        client, prefix = self._client(), str(location).removeprefix(f"s3://{BUCKET}/")
        keys = [each["path"] for each in obstore.list(client, prefix).collect()]
        return {key.removeprefix(f"{prefix}/"): bytes(obstore.get(client, key).bytes()) for key in keys}

    def plain_glob(self, location, table):
        """What a stranger reads in TABLE/**/*.parquet."""
        files = [
            data for key, data in self.objects(f"{location}/{table}").items() if key.endswith(".parquet")
        ]
        return pl.concat(map(pl.read_parquet, files)) if files else pl.DataFrame(schema=SCHEMAS[table])


class Request(NamedTuple):
    method: str
    path: str
    headers: dict


class Proxy:
    """`with Proxy(server) as proxy:`, then use `proxy.environ`, and set `proxy.fault`.

    That takes a Request and returns None to pass it on, a status to answer with, "down" to hang up before it
    takes effect, "drop" to hang up after, or "unconditional" to accept a put whatever its If-None-Match.
    """

    def __init__(self, server):
        self.fault = lambda request: None
        self.requests = []
        self._server = ThreadingHTTPServer((HOST, 0), _Relay)
        self._server.proxy, self._server.target = self, server.port
        self._server.handle_error = lambda *_: None  # a client that was killed
        self._server.socket.listen(128)
        self.environ = environ(self._server.server_port)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def failing(self, fault):
        self.fault = fault
        try:
            yield
        finally:
            self.fault = lambda request: None


class _Relay(BaseHTTPRequestHandler):
    protocol_version, wbufsize, disable_nagle_algorithm = "HTTP/1.1", -1, True
    upstream = None

    def relay(self):
        proxy, headers = self.server.proxy, {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        proxy.requests.append(request := Request(self.command, self.path, headers))
        fault = proxy.fault(request)
        if isinstance(fault, int):
            # As S3 does when it refuses a signature, it repeats what it was sent.
            said = f"<Error><Code>Injected</Code><Message>{headers}</Message></Error>".encode()
            return self._answer(fault, [("Content-Length", len(said))], said)
        if fault == "unconditional" and "if-none-match" in headers:
            return self._answer(200, [("Content-Length", 0), ("ETag", '"0"')], b"")
        if fault != "down":
            self.upstream = self.upstream or http.client.HTTPConnection(HOST, self.server.target)
            self.upstream.request(self.command, self.path, body, headers)
            answer = self.upstream.getresponse()
            data, said = (
                answer.read(),
                [each for each in answer.getheaders() if each[0] != "Transfer-Encoding"],
            )
            if fault != "drop":
                length = [("Content-Length", len(data))] if answer.chunked else []
                return self._answer(answer.status, said + length, data)
        self.close_connection = True
        return None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815

    def _answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def finish(self):
        if self.upstream:
            self.upstream.close()
        super().finish()


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    try:
        server = Seaweed(tmp_path_factory.mktemp("seaweed"))
    except MissingTool as error:
        pytest.skip(str(error))
    with server:
        yield server


@pytest.fixture
def s3_proxy(seaweed, monkeypatch):
    """The environment points at it."""
    with Proxy(seaweed) as proxy:
        for name, value in proxy.environ.items():
            monkeypatch.setenv(name, value)
        yield proxy
