"""A real Kubernetes control plane on loopback: etcd, API server, controllers and scheduler."""

import datetime
import ipaddress
import itertools
import json
import os
import secrets
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack

import httpx2
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.harness import program

LOOPBACK = "127.0.0.1"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")

# None of those that watch over nodes, so the stand-in kubelet needs no heartbeat.
CONTROLLERS = (
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "resourcequota-controller",
    "serviceaccount-controller",
    "ttl-after-finished-controller",
)


class Cluster:
    """`kubeconfig`, `kubectl` and `api` act as its administrator."""

    def __init__(self, folder):
        self.folder = folder
        self.certificate, self.key = _write_certificate(folder)
        self._programs = {name: program(name) for name in PROGRAMS}
        self._processes = {}
        self._namespaces = itertools.count(1)
        self._port, self._etcd_port, self._peer_port = _free_ports(3)
        self.url = f"https://{LOOPBACK}:{self._port}"
        self._token = secrets.token_hex()
        self.kubeconfig = self._write_kubeconfig("admin", "default", self._token)
        self.api = httpx2.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self._token}"},
            verify=ssl.create_default_context(cafile=self.certificate),
            trust_env=False,
            timeout=60,
        )

    def start(self):
        self._start_etcd()
        self._start_api_server()
        self._wait_for("/readyz")
        client = {"kubeconfig": self.kubeconfig, "leader-elect": "false", "secure-port": 0}
        self._spawn("kube-scheduler", client)
        controllers = {
            "controllers": ",".join(CONTROLLERS),
            "kube-api-qps": 200,
            "kube-api-burst": 400,
        }
        self._spawn("kube-controller-manager", client | controllers)

    def stop(self):
        for process in reversed(self._processes.values()):
            process.kill()
            process.wait()
        self.api.close()

    def kubectl(self, *arguments, input=None, check=True):
        """The finished process, with its `returncode`, `stdout` and `stderr`."""
        own = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'cache'}"]
        done = subprocess.run(
            [self._programs["kubectl"], *own, *map(str, arguments)],
            input=input or "",
            env={"HOME": str(self.folder), "PATH": os.defpath},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def create(self, path, body):
        response = self.api.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def new_namespace(self):
        """The name of an empty namespace that is ready for pods."""
        name = f"team-{next(self._namespaces)}"
        self.create("/api/v1/namespaces", {"metadata": {"name": name}})
        self._wait_for(f"/api/v1/namespaces/{name}/serviceaccounts/default")
        return name

    def kubeconfig_for(self, namespace, service_account):
        """Acts as an account that exists already. Its context names the namespace."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        token = self.create(path, {"spec": {}})["status"]["token"]
        return self._write_kubeconfig(f"{namespace}.{service_account}", namespace, token)

    def _start_etcd(self):
        clients, peers = (f"http://{LOOPBACK}:{p}" for p in (self._etcd_port, self._peer_port))
        flags = {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        self._spawn("etcd", flags)

    def _start_api_server(self):
        tokens = self.folder / "tokens.csv"
        tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        flags = {
            "etcd-servers": f"http://{LOOPBACK}:{self._etcd_port}",
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.0.0.0/24",
            "tls-cert-file": self.certificate,
            "tls-private-key-file": self.key,
            "kubelet-certificate-authority": self.certificate,
            "kubelet-preferred-address-types": "InternalIP",
            "authorization-mode": "RBAC",
            "token-auth-file": tokens,
            "client-ca-file": self.certificate,
            "service-account-issuer": self.url,
            "service-account-key-file": self.key,
            "service-account-signing-key-file": self.key,
            "enable-priority-and-fairness": "false",
        }
        self._spawn("kube-apiserver", flags)

    def _spawn(self, name, flags):
        with (self.folder / f"{name}.log").open("wb") as log:
            self._processes[name] = subprocess.Popen(
                [self._programs[name], *(f"--{flag}={value}" for flag, value in flags.items())],
                env={"HOME": str(self.folder)},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _wait_for(self, path):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            for name, process in self._processes.items():
                assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-2000:]
            try:
                if self.api.get(path).is_success:
                    return
            except httpx2.TransportError:
                pass
            time.sleep(0.05)
        raise AssertionError(f"{path} never answered: see the logs in {self.folder}")

    def _write_kubeconfig(self, user, namespace, token):
        server = {"server": self.url, "certificate-authority": str(self.certificate)}
        context = {"cluster": "test", "user": user, "namespace": namespace}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        path = self.folder / f"{user}.kubeconfig"
        path.write_text(json.dumps(document))
        return path


def _free_ports(count):
    with ExitStack() as held:
        probes = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def _write_certificate(folder):
    """One pair serves the API server, the kubelet and a client, and signs tokens.

    Its file ends with its authority's certificate, which is as bare as older clusters' are.
    """
    key, authority_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    name, authority = map(x509.Name.from_rfc4514_string, ("CN=test,O=system:masters", "CN=test CA"))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL

    def issue(subject, holder, extension):
        return (
            x509.CertificateBuilder(
                authority,
                subject,
                holder.public_key(),
                x509.random_serial_number(),
                now - day,
                now + day,
            )
            .add_extension(extension, critical=False)
            .sign(authority_key, hashes.SHA256())
            .public_bytes(pem)
        )

    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
    root = issue(authority, authority_key, x509.BasicConstraints(ca=True, path_length=None))
    (folder / "ca.crt").write_bytes(root)
    (folder / "tls.crt").write_bytes(issue(name, key, address) + root)
    (folder / "tls.key").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    return folder / "tls.crt", folder / "tls.key"
