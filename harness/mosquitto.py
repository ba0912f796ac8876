"""A real MQTT broker on loopback."""

import getpass
import socket
import subprocess

from paho.mqtt import publish

from harness.processes import Process, free_port

PASSWORD = "s3cret/#?@ pass"


class Mosquitto(Process):
    """With TLS and a password, and sessions that outlast a restart."""

    def __init__(self, folder, program="mosquitto"):
        self.port, self.ca = free_port(), folder / "cert.pem"
        certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        certificate += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        for command in (
            ["openssl", *certificate.split()],
            ["mosquitto_passwd", "-c", "-b", "users", "app@ttn", PASSWORD],
        ):
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        (folder / "conf").write_text(
            f"user {getpass.getuser()}\npersistence true\nmax_queued_messages 10000\n"
            f"password_file {folder}/users\n"
            f"listener {self.port} 127.0.0.1\ncertfile {self.ca}\nkeyfile {folder}/key.pem\n"
        )
        super().__init__([program, "-c", folder / "conf"])
        self.url = f"mqtts://app%40ttn@127.0.0.1:{self.port}"
        self.settings = {"mqtt_url": self.url, "mqtt_password": PASSWORD, "mqtt_ca": self.ca}

    def ready(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def publish(self, messages, qos=1):
        login = {"username": "app@ttn", "password": PASSWORD}
        sent = [(topic, payload, qos) for topic, payload in messages]
        publish.multiple(sent, "127.0.0.1", self.port, auth=login, tls={"ca_certs": str(self.ca)})
