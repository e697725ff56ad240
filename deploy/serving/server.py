"""The server's life: its port, its threads, and a stop that finishes the requests in flight."""

import contextlib
import errno
import functools
import gc
import ipaddress
import signal
import socket
import threading
from typing import Self

from causcf_core import exports, progress
from causcf_core.errors import InputError, RunError
from causcf_core.settings import Job

_STOP_SECONDS = 25  # within the 30 that Kubernetes allows
_IDLE_SECONDS = 3600  # closing an idle connection can fail a request that is just being sent on it


class Server:
    """Answers at `url`, from threads of its own, until `stop` or the end of a `with` block."""

    def __init__(self, job: Job, host: str, port: int) -> None:
        exports.latest_export(job, job.train.model)
        with contextlib.ExitStack() as cleanup:
            listener = cleanup.enter_context(_listen(host, port))
            address, self.port = listener.getsockname()[:2]
            shown = f"[{address}]" if ":" in address else address
            self.url = f"http://{shown}:{self.port}/v1/models/{job.train.model}"
            loopback = ipaddress.ip_address(address).is_loopback
            self._start(job, listener, host if loopback else None, cleanup)
            self._cleanup = cleanup.pop_all()
        if not loopback:
            progress.say("There is no authentication: anyone who can reach this port can query the model.")

    def wait(self) -> None:
        """Serves until SIGTERM or SIGINT, then stops. A second signal gives up on requests in flight."""

        def ask_to_stop(*_: object) -> None:
            self._http.force_exit, self._http.should_exit = self._http.should_exit, True

        with contextlib.ExitStack() as afterwards:
            if threading.current_thread() is threading.main_thread():
                for number in signal.SIGTERM, signal.SIGINT:
                    afterwards.callback(signal.signal, number, signal.signal(number, ask_to_stop))
            afterwards.callback(self.stop)
            progress.say(f"Serving {self.url}")
            while self._thread.is_alive():
                self._thread.join(0.2)  # a signal that another thread took is handled only on waking
            if not self._http.should_exit:
                raise RunError("The HTTP server failed; see above.")

    def stop(self) -> None:
        """Finishes the requests in flight, frees the port and unloads the model."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _start(
        self, job: Job, listener: socket.socket, loopback_name: str | None, cleanup: contextlib.ExitStack
    ) -> None:
        import uvicorn

        from deploy.serving.app import App
        from deploy.serving.connection import Connection
        from deploy.serving.routes import answer
        from deploy.serving.versions import Versions

        # Every full collection would otherwise stall all requests while it walks TensorFlow's modules.
        gc.freeze()
        cleanup.callback(gc.unfreeze)
        versions = cleanup.enter_context(contextlib.closing(Versions(job)))
        app = cleanup.enter_context(
            contextlib.closing(App(functools.partial(answer, versions), loopback_name))
        )
        config = uvicorn.Config(
            app,
            http=Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        self._http = uvicorn.Server(config)
        stopping = threading.Event()
        watcher = threading.Thread(target=versions.watch, args=[stopping], name="exports", daemon=True)
        self._thread = threading.Thread(target=self._http.run, args=[[listener]], name="http", daemon=True)
        for thread in watcher, self._thread:
            thread.start()
            cleanup.callback(thread.join)
        cleanup.callback(stopping.set)
        cleanup.callback(setattr, self._http, "should_exit", True)


def _listen(host: str, port: int) -> socket.socket:
    """Done before the model loads, so that a bad address fails at once and early clients wait."""
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    if not host:
        raise InputError("--host is empty. Give 127.0.0.1 for this machine alone, or 0.0.0.0 for any.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"Port {port} of {host} is in use. Choose another with --port.") from None
        raise InputError(f"Cannot listen on --host {host} --port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
