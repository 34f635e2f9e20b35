"""A throw-away Apache Kafka broker: one KRaft node on loopback. Needs Java 17 and Maven.

`python tests/apache_kafka.py` prints its address, and keeps it up until Ctrl-C.
"""

import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

VERSION = "4.4.0"
POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamsample</groupId><artifactId>broker</artifactId><version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId>
      <version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>"""
RESOLVE = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:build-classpath"
SETTINGS = """
node.id=1
process.roles=broker,controller
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller}
log.dirs=data
num.partitions=4
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
# Tests date their messages 1970.
log.retention.ms=-1
# Everyone may do everything, until a test takes a right away.
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
# Rebalance and compact in seconds, not in minutes.
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.session.timeout.ms=4000
group.consumer.session.timeout.ms=4000
group.consumer.min.heartbeat.interval.ms=300
group.consumer.heartbeat.interval.ms=300
log.cleaner.backoff.ms=200
"""


class ApacheKafka:
    """Runs inside a `with` block, and leaves nothing behind but Maven's cache."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="kafka-")
        self._path = Path(self._folder.name)
        self._port, controller = _free_ports(2)
        self.address = f"127.0.0.1:{self._port}"
        (self._path / "pom.xml").write_text(POM)
        (self._path / "server").write_text(SETTINGS.format(port=self._port, controller=controller))
        self._run("mvn", "--batch-mode", "--quiet", RESOLVE, "-Dmdep.outputFile=jars")
        self._java = ["java", "-Xmx1g", "-cp", (self._path / "jars").read_text()]
        self.tool("kafka.tools.StorageTool", "format", "-t", uuid.uuid4().hex[:22], "-c", "server")

    def tool(self, main_class, *arguments):
        """Run one of Kafka's own command-line tools, and return what it prints."""
        return self._run(*self._java, main_class, *arguments)

    def start(self):
        log = self._path / "log"
        with log.open("w") as output:
            command = [*self._java, "kafka.Kafka", "server"]
            self._process = subprocess.Popen(command, cwd=self._path, stdout=output, stderr=output)
        deadline = time.monotonic() + 120
        while "Kafka Server started" not in log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self._process.kill()
                raise RuntimeError(f"Kafka did not start:\n{log.read_text()[-5_000:]}")
            time.sleep(0.1)

    def stop(self):
        """Shut down in good order, and keep the data for the next `start`."""
        self._process.terminate()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()

    def _run(self, *command):
        done = subprocess.run(command, cwd=self._path, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout


def _free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ApacheKafka() as kafka:
        print(kafka.address, flush=True)
        signal.pause()
