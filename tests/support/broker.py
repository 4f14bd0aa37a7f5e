"""A real Apache Kafka on loopback, for the tests, the benchmarks and `make kafka`.

It needs Java 17, and Maven the first time. It uses only the standard library.
"""

import argparse
import fcntl
import hashlib
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

POM = Path(__file__).with_name("broker-pom.xml")
CACHE = Path(__file__).parents[2] / ".cache" / "kafka"
HOST = "127.0.0.1"
CLUSTER_ID = "gpulens-local-broker-A"  # any 16 bytes in base64
START_TIMEOUT_S = 180
# A short-lived broker starts much sooner without the optimising compiler. Benchmarks pass their own flags.
QUICK_START = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


class MissingTool(Exception):
    """Java, Maven or the jars cannot be had here. The text says what to install."""


class BrokerFailed(Exception):
    """The broker did not start."""


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """Below the range for outgoing connections, one of which could take the port of a stopped broker."""
    return next(filter(is_free, random.SystemRandom().sample(range(20_000, 32_000), 100)))


def find_java() -> str:
    if java := shutil.which("java"):
        answer = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', answer)) and int(version[1]) >= 17:
            return java
    raise MissingTool("Kafka needs Java 17 or later: apt-get install default-jre-headless")


def find_jars() -> Path:
    """The folder of Kafka's jars, fetched once for each version of the POM."""
    jars = CACHE / f"jars-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if jars.is_dir():
        return jars
    if not (maven := shutil.which("mvn")):
        raise MissingTool("Fetching Kafka needs Maven: apt-get install maven")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "fetch.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Maven's local repository takes one writer at a time
        if not jars.is_dir():
            _fetch(maven, jars)
    return jars


def _fetch(maven: str, jars: Path) -> None:
    print("Fetching Apache Kafka with Maven (once only)...", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        fetched = Path(scratch, "jars")
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={fetched}"]
        run = subprocess.run([maven, "-B", "-q", "-f", POM, *goal], capture_output=True, text=True)
        if run.returncode:
            raise MissingTool(f"Maven could not fetch Kafka; it needs Maven Central:\n{run.stdout[:1000]}")
        fetched.rename(jars)


class Broker:
    """`with Broker(folder) as broker:` runs one. Its data and its port outlive `stop` and `start`.

    `listeners` adds ports by security protocol, such as {"SASL_SSL": free_port()}. With `joins`, it is
    one more broker of that one's cluster.
    """

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        *,
        joins: "Broker | None" = None,
        listeners: Mapping[str, int] = {},
        properties: Mapping[str, object] = {},
        java_flags: tuple[str, ...] = QUICK_START,
    ) -> None:
        self.port = port or free_port()
        self.bootstrap = f"{HOST}:{self.port}"
        self.log = folder / "broker.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._java = [find_java(), *java_flags, "-cp", f"{find_jars()}/*"]
        self._data = folder / "data"
        self._config = folder / "server.properties"
        self._controller_port: int = joins._controller_port if joins else free_port()
        self._ports = {"PLAINTEXT": self.port, **listeners}
        if not joins:
            self._ports["CONTROLLER"] = self._controller_port
        self._properties = properties

    def start(self) -> None:
        if not is_free(self.port):
            raise BrokerFailed(f"Port {self.port} is taken. Stop what listens there, or choose another.")
        self._prepare()
        with self.log.open("wb") as log:
            command = [*self._java, "kafka.Kafka", self._config]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            self._await_start(self.process)
        except BaseException:
            self.stop(kill=True)
            raise

    def stop(self, *, kill: bool = False) -> None:
        """Shut down in good order, or with `kill` as in a crash."""
        if self.process:
            self.process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
            self.process.wait()
            self.process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(kill=True)

    def _prepare(self) -> None:
        listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in self._ports.items())
        is_controller = "CONTROLLER" in self._ports
        properties = {
            "process.roles": "broker,controller" if is_controller else "broker",
            "node.id": 1 if is_controller else self.port,
            "controller.quorum.voters": f"1@{HOST}:{self._controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(
                f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in {*self._ports, "CONTROLLER"}
            ),
            "log.dirs": self._data.absolute(),
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,  # so that tests need not wait long for a dead member
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,  # a killed broker can start again only after this
            **self._properties,
        }
        self._data.mkdir(parents=True, exist_ok=True)
        # Java reads this file as Latin-1 with \u escapes.
        lines = "".join(f"{key}={value}\n" for key, value in properties.items())
        self._config.write_text(lines, encoding="latin-1", errors="backslashreplace")
        if not (self._data / "meta.properties").exists():
            tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={CLUSTER_ID}", "-c", self._config]
            run = subprocess.run([*self._java, *tool], capture_output=True, text=True)
            if run.returncode:
                raise BrokerFailed(f"Kafka could not format {self._data}:\n{run.stderr[-2000:]}")

    def _await_start(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while "Kafka Server started" not in (log := self.log.read_text(errors="replace")):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BrokerFailed(f"Kafka did not start. The end of {self.log}:\n{log[-2000:]}")
            time.sleep(0.1)


def serve(folder: Path, port: int) -> None:
    """Run in the foreground until Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    broker = Broker(folder, port, java_flags=("-Xmx1g",))
    try:
        broker.start()
        print(
            f"Kafka is listening on {broker.bootstrap}, with its data and log in {folder}.\n"
            "Ctrl-C stops it. Run each of these in another terminal:\n\n"
            f"  .venv/bin/gpulens agent --kafka {broker.bootstrap}\n"
            f"  .venv/bin/gpulens pipeline --kafka {broker.bootstrap}\n"
            "  .venv/bin/gpulens dashboard\n",
            flush=True,
        )
        assert broker.process
        broker.process.wait()
        raise BrokerFailed(f"Kafka stopped. See {broker.log}.")
    except KeyboardInterrupt:
        broker.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--folder", type=Path, default=CACHE / "broker")
    arguments = parser.parse_args()
    try:
        serve(arguments.folder, arguments.port)
    except (MissingTool, BrokerFailed) as error:
        sys.exit(str(error))
