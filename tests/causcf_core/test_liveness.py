import ctypes
import socket
import subprocess
import sys

from causcf_core import liveness
from tests.deploy.processes import wait_for

TASK = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as connection:
        connection.sendall(connection.recv(99))
"""


def test_time_in_which_the_listener_could_not_run_is_not_the_tasks_silence():
    with subprocess.Popen([sys.executable, "-c", TASK], stdout=subprocess.PIPE) as task:
        pulse = liveness.Pulse(f"127.0.0.1:{int(task.stdout.readline())}")
        try:
            wait_for(lambda: pulse.started)
            ctypes.PyDLL(None).sleep(2)  # keeps Python's lock, as a call to a frozen worker does
            assert pulse.silence == 0 and not pulse.gone
        finally:
            task.kill()
    wait_for(lambda: pulse.gone)
    pulse.stop()


def test_a_port_that_accepts_and_never_answers_is_silent(monkeypatch):
    monkeypatch.setattr(liveness, "_PATIENCE", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        pulse = liveness.Pulse(f"127.0.0.1:{frozen.getsockname()[1]}")
        wait_for(lambda: pulse.silence > 0.5)
        pulse.stop()
    assert not pulse.started and not pulse.gone
