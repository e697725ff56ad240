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
        self._heard = time.monotonic()
        self._stopped = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def silence(self) -> float:
        """Seconds since its last answer, or since the first greeting."""
        return time.monotonic() - self._heard

    def stop(self) -> None:
        self._stopped.set()

    def _listen(self) -> None:
        while not self._stopped.is_set():
            try:
                greet(self.address)
                self._heard, self.started, self.gone = time.monotonic(), True, False
            except OSError as error:
                self.gone = self.started and isinstance(error, ConnectionRefusedError)
            self._stopped.wait(_INTERVAL if self.started else _INTERVAL / 4)


if __name__ == "__main__":
    try:
        greet(f"127.0.0.1:{sys.argv[1]}")
    except OSError as error:
        sys.exit(f"No answer on port {sys.argv[1]}: {error}")
