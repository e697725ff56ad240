"""Whether a cluster's tasks are alive. `python -m causcf_core.liveness PORT` asks the one on this host.

The kernel accepts connections for a frozen process too, so a task must answer HTTP/2's greeting.
gRPC does that outside Python and outside TensorFlow's thread pools, however busy they are.
"""

import socket
import sys
import threading
import time

_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])  # and empty SETTINGS
_PATIENCE = 4.0  # seconds for one answer
_INTERVAL = 1.0


def greet(address: str) -> None:
    """Raises OSError unless the task at HOST:PORT answers."""
    host, _, port = address.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), _PATIENCE) as connection:
        connection.sendall(_GREETING)
        if not connection.recv(64):
            raise ConnectionResetError


class Pulse:
    """Keeps greeting one task, until stopped."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.started = False  # whether it has ever answered
        self.gone = False  # whether its port has closed since then
        self.silence = 0.0  # seconds of greetings without an answer, since the last one
        self._stopped = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _listen(self) -> None:
        while not self._stopped.is_set():
            began, interval = time.monotonic(), _INTERVAL if self.started else _INTERVAL / 4
            try:
                greet(self.address)
                self.silence, self.started, self.gone = 0.0, True, False
            except OSError as error:
                self.gone = self.started and isinstance(error, ConnectionRefusedError)
                # A blocked TensorFlow call can keep this thread from running, which is not the task's fault.
                self.silence += min(time.monotonic() - began, _PATIENCE) + interval
            self._stopped.wait(interval)


if __name__ == "__main__":
    try:
        greet(f"127.0.0.1:{sys.argv[1]}")
    except OSError as error:
        sys.exit(f"No answer on port {sys.argv[1]}: {error}")
