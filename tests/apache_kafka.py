"""A throw-away Apache Kafka cluster of KRaft nodes on loopback. Needs Java 25, Maven and openssl.

`python tests/apache_kafka.py [NODES]` prints the clients' configs, and keeps it up until Ctrl-C.
"""

import json
import random
import signal
import socket
import subprocess
import sys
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
JAVA = ["java", "-Xmx500m", "-XX:+UseSerialGC"]
# Three nodes on two cores would spend them on compiling.
SMALL_NODE = ["-XX:TieredStopAtLevel=1"]
USER, PASSWORD = "learner", "test-password"

# LOGIN is TLS with SCRAM or OAuth, and MUTUAL needs a client's certificate. FAR sends its clients
# to the port LINK, where a proxy can stand for a slow network.
LISTENERS = {
    "PLAIN": "PLAINTEXT",
    "LOGIN": "SASL_SSL",
    "MUTUAL": "SSL",
    "FAR": "PLAINTEXT",
    "CONTROLLER": "PLAINTEXT",
}
MODULES = "org.apache.kafka.common.security"
SETTINGS = """
node.id={id}
process.roles=broker,controller
listeners={listeners}
advertised.listeners={advertised}
listener.security.protocol.map={protocols}
inter.broker.listener.name=PLAIN
controller.listener.names=CONTROLLER
controller.quorum.voters={voters}
log.dirs=data-{id}
num.partitions=4
default.replication.factor={copies}
min.insync.replicas={quorum}
offsets.topic.num.partitions=1
offsets.topic.replication.factor={copies}
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor={copies}
transaction.state.log.min.isr={quorum}
ssl.keystore.type=PEM
ssl.keystore.location=broker.pem
ssl.truststore.type=PEM
ssl.truststore.location=ca.crt
listener.name.mutual.ssl.client.auth=required
listener.name.login.sasl.enabled.mechanisms=SCRAM-SHA-256,OAUTHBEARER
listener.name.login.scram-sha-256.sasl.jaas.config={modules}.scram.ScramLoginModule required;
listener.name.login.oauthbearer.sasl.jaas.config=\\
  {modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
# Tests date their messages 1970.
log.retention.ms=-1
# Everyone may do everything, until a test takes a right away.
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
# Controllers must be let in before they have elected the one who knows the rights.
super.users={super_users}
# Rebalance and compact in seconds, not in minutes.
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.session.timeout.ms=4000
group.consumer.session.timeout.ms=4000
group.consumer.min.heartbeat.interval.ms=300
group.consumer.heartbeat.interval.ms=300
log.cleaner.backoff.ms=200
# Leaders stay where a test puts them.
auto.leader.rebalance.enable=false
"""


class Node:
    def __init__(self, id, ports, folder, java):
        self.id = id
        self.ports = dict(zip([*LISTENERS, "LINK"], ports, strict=True))
        self._folder = folder
        self._log = folder / f"log-{id}"
        self._command = [*java, "kafka.Kafka", f"server-{id}"]
        self._process = None

    @property
    def is_up(self):
        return self._process is not None and self._process.poll() is None

    def address(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"

    def launch(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._folder, stdout=log, stderr=log
            )

    def wait_until_started(self):
        deadline = time.monotonic() + 120
        while "Kafka Server started" not in self._log.read_text():
            if not self.is_up or time.monotonic() > deadline:
                lines = [line for line in self._log.open() if " INFO " not in line]
                raise RuntimeError(f"Kafka did not start:\n{''.join(lines[:40])}")
            time.sleep(0.1)

    def stop(self):
        """Hand over its partitions, and shut down in good order."""
        self._process.terminate()
        self._process.wait()

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class ApacheKafka:
    """Runs inside a `with` block, and leaves nothing behind but Maven's cache."""

    def __init__(self, nodes=1):
        self._folder = tempfile.TemporaryDirectory(prefix="kafka-")
        self.path = Path(self._folder.name)
        (self.path / "pom.xml").write_text(POM)
        self._run("mvn", "--batch-mode", "--quiet", RESOLVE, "-Dmdep.outputFile=jars")
        self._jars = ["-cp", (self.path / "jars").read_text()]
        java = [*JAVA, *(SMALL_NODE if nodes > 1 else []), *self._jars]
        each = len(LISTENERS) + 1
        ports = _free_ports(nodes * each)
        self.nodes = [Node(n, ports[n * each :][:each], self.path, java) for n in range(nodes)]
        self._make_certificates()
        cluster = uuid.uuid4().hex[:22]
        for node in self.nodes:
            self._format(node, cluster)

    def config(self, listener="PLAIN"):
        """What a client needs to get in through one of the `LISTENERS`."""
        config = {"bootstrap.servers": ",".join(node.address(listener) for node in self.nodes)}
        tls = {"security.protocol": LISTENERS[listener], "ssl.ca.location": f"{self.path}/ca.crt"}
        if listener == "LOGIN":
            scram = {"sasl.username": USER, "sasl.password": PASSWORD}
            return config | tls | {"sasl.mechanism": "SCRAM-SHA-256", **scram}
        return config | tls | self.certificate("client") if listener == "MUTUAL" else config

    def certificate(self, name):
        return {
            "ssl.certificate.location": f"{self.path}/{name}.crt",
            "ssl.key.location": f"{self.path}/{name}.key",
        }

    def tool(self, main_class, *arguments):
        """Run one of Kafka's own command-line tools, and return what it prints."""
        return self._run(*JAVA, *SMALL_NODE, *self._jars, main_class, *arguments)

    def start(self):
        """Start the nodes that are down, with the data that they had."""
        down = [node for node in self.nodes if not node.is_up]
        for node in down:
            node.launch()
        for node in down:
            node.wait_until_started()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()
        self._folder.cleanup()

    def _make_certificates(self):
        """The stranger's is signed by no authority that the brokers know."""
        key = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
        signed = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
        for name in ("ca", "stranger", "broker", "client"):
            files = f"-subj /CN={name} -keyout {name}.key -out {name}.crt"
            self._run(*f"{key} {files} {signed if name in ('broker', 'client') else ''}".split())
        parts = [(self.path / name).read_text() for name in ("broker.key", "broker.crt")]
        (self.path / "broker.pem").write_text("".join(parts))

    def _format(self, node, cluster):
        listeners = {name: node.address(name) for name in LISTENERS}
        advertised = listeners | {"FAR": node.address("LINK")}
        settings = SETTINGS.format(
            id=node.id,
            listeners=",".join(map("://".join, listeners.items())),
            advertised=",".join(map("://".join, advertised.items())),
            protocols=",".join(map(":".join, LISTENERS.items())),
            voters=",".join(f"{each.id}@{each.address('CONTROLLER')}" for each in self.nodes),
            copies=len(self.nodes),
            quorum=len(self.nodes) // 2 + 1,
            super_users="User:ANONYMOUS" if len(self.nodes) > 1 else "",
            modules=MODULES,
        )
        (self.path / f"server-{node.id}").write_text(settings)
        user = f"SCRAM-SHA-256=[name={USER},password={PASSWORD}]"
        options = "-t", cluster, "-c", f"server-{node.id}", "--add-scram", user
        self.tool("kafka.tools.StorageTool", "format", *options)

    def _run(self, *command):
        done = subprocess.run(command, cwd=self.path, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
        return done.stdout


def _free_ports(count):
    """Below the ports that clients get, or one might take a node's while that is down."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(10_000, 30_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ApacheKafka(*map(int, sys.argv[1:])) as kafka:
        for listener in ("PLAIN", "LOGIN", "MUTUAL"):
            print(json.dumps(kafka.config(listener)), flush=True)
        signal.pause()
