"""A real Kubernetes control plane on loopback, whose one node is played by the tests."""

import contextlib
import http.server
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import threading
import urllib.parse
import urllib.request
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.deploy.processes import wait_for

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "deploy/examples"
PATH = os.pathsep.join([str(ROOT / ".kubernetes/bin"), os.environ["PATH"]])
_PROGRAMS = "etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl"
needs_kubernetes = pytest.mark.skipif(
    not all(shutil.which(program, path=PATH) for program in _PROGRAMS), reason=".ci/run installs Kubernetes"
)


class _Kubelet(http.server.BaseHTTPRequestHandler):
    """Answers a request for a pod's log with that request, so that a test sees what was asked."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"naïve [log] of {self.path}\n".encode())

    def log_message(self, *_):
        pass


class ControlPlane(contextlib.ExitStack):
    """`admin` may do anything. `analyst` has only what a test grants."""

    def start(self, folder):
        self.folder, key, certificate = folder, folder / "key.pem", folder / "certificate.pem"
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
        subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
        self._trust = ssl.create_default_context(cafile=certificate)
        self._tokens = {user: secrets.token_hex() for user in ("admin", "analyst")}
        (folder / "tokens").write_text(
            "{admin},admin,1,system:masters\n{analyst},analyst,2\n".format(**self._tokens)
        )

        with contextlib.ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            store, peer, port = (one.getsockname()[1] for one in sockets)
        self._address = f"https://127.0.0.1:{port}"
        self._start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=f"http://127.0.0.1:{store}",
            advertise_client_urls=f"http://127.0.0.1:{store}",
            listen_peer_urls=f"http://127.0.0.1:{peer}",
            initial_advertise_peer_urls=f"http://127.0.0.1:{peer}",
            initial_cluster=f"default=http://127.0.0.1:{peer}",
        )
        server = self._start(
            "kube-apiserver",
            etcd_servers=f"http://127.0.0.1:{store}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            endpoint_reconciler_type="none",
            tls_cert_file=certificate,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens",
            authorization_mode="RBAC",
            service_account_issuer=self._address,
            service_account_key_file=certificate,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.0.0.0/24",
            kubelet_preferred_address_types="InternalIP",
        )
        wait_for(lambda: server.poll() is not None or self._is_ready())
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
        self._start(
            "kube-controller-manager",
            kubeconfig=self.config("admin", "default"),
            controllers="job,garbagecollector,ttl-after-finished,serviceaccount",
            secure_port=0,
            leader_elect="false",
            kube_api_qps=500,
            kube_api_burst=500,
            flex_volume_plugin_dir=folder,
        )
        self._add_node(certificate, key)

    def _start(self, program, **flags):
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        with (self.folder / f"{program}.log").open("w") as log:
            process = subprocess.Popen([program, *arguments], stdout=log, stderr=log, env={"PATH": PATH})
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def _is_ready(self):
        with contextlib.suppress(OSError):
            return self.call("GET", "/api/v1/namespaces/kube-system") and self.call("GET", "/readyz")

    def _add_node(self, certificate, key):
        kubelet = self.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Kubelet))
        secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        secure.load_cert_chain(certificate, key)
        kubelet.socket = secure.wrap_socket(kubelet.socket, server_side=True)
        threading.Thread(target=kubelet.serve_forever, daemon=True).start()
        self.callback(kubelet.shutdown)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.server_port}},
        }
        self.call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": status})

    def config(self, user, namespace):
        """A kubeconfig whose one context is called "test"."""
        server = {"server": self._address, "certificate-authority": str(self.folder / "certificate.pem")}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": user, "user": {"token": self._tokens[user]}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": user, "namespace": namespace}}
            ],
            "current-context": "test",
        }
        path = self.folder / f"{user}-{namespace}.json"
        path.write_text(json.dumps(config))
        return str(path)

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._tokens['admin']}", "Content-Type": kind}
        request = urllib.request.Request(self._address + path, body and json.dumps(body).encode(), headers)
        request.method = method
        direct = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._trust)
        with urllib.request.build_opener(*direct).open(request, timeout=120) as response:
            content = response.read()
        return json.loads(content) if content.startswith(b"{") else content


class Namespace:
    """A new one at the `restricted` level, with the example's claim, and the example's Role for `analyst`."""

    def __init__(self, plane):
        self.plane, self.name = plane, f"test-{secrets.token_hex(4)}"
        self._clock = datetime(2020, 1, 1)
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}})
        wait_for(lambda: self.list("serviceaccounts"))
        self.kubectl("create", "-f", EXAMPLES / "storage.yaml", "-f", EXAMPLES / "role.yaml")
        self.kubectl("create", "rolebinding", "causcf", "--role=causcf", "--user=analyst")

    def kubectl(self, *arguments, given=None):
        """As `admin`. A warning, such as Pod Security's, is a failure."""
        environment = {"PATH": PATH, "HOME": str(self.plane.folder)}
        environment["KUBECONFIG"] = self.plane.config("admin", self.name)
        command = ["kubectl", "--warnings-as-errors", *arguments]
        done = subprocess.run(
            command, input=given, env=environment, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def path(self, kind, item=None):
        group = {"jobs": "apis/batch", "networkpolicies": "apis/networking.k8s.io"}.get(kind, "api")
        return f"/{group}/v1/namespaces/{self.name}/{kind}" + (f"/{item['metadata']['name']}" if item else "")

    def list(self, kind, selector=""):
        query = urllib.parse.urlencode({"labelSelector": selector})
        return self.plane.call("GET", f"{self.path(kind)}?{query}")["items"]

    def ours(self, *kinds):
        kinds = kinds or ("jobs", "services", "configmaps", "networkpolicies", "pods")
        return [item for kind in kinds for item in self.list(kind, "app.kubernetes.io/name=causcf")]

    def pod(self, role, index=0):
        """The task's pod that has not ended, once the Job's controller has made it."""
        selector = f"app.kubernetes.io/component={role},batch.kubernetes.io/job-completion-index={index}"

        def live():
            pods = [pod for pod in self.list("pods", selector) if "deletionTimestamp" not in pod["metadata"]]
            return [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]

        (pod,) = wait_for(live)
        return pod

    def report(self, pod, phase, state, **more):
        """What a kubelet would say of the pod."""
        container = {"name": pod["spec"]["containers"][0]["name"], "state": state}
        status = {"phase": phase, "containerStatuses": [container], **more}
        self.plane.call("PATCH", self.path("pods", pod) + "/status", {"status": status})

    def run(self, role, index=0):
        pod = self.pod(role, index)
        binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "node"}}
        self.plane.call("POST", self.path("pods", pod) + "/binding", binding)
        self.report(pod, "Running", {"running": {}})
        return pod

    def end(self, pod, code, message="", evicted=False):
        # The controller counts its back-off from this time, so one in the past spares the tests the wait.
        self._clock += timedelta(seconds=1)
        end = {"exitCode": code, "message": message, "finishedAt": f"{self._clock:%FT%TZ}"}
        more = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]} if evicted else {}
        self.report(pod, "Failed" if code else "Succeeded", {"terminated": end}, **more)
