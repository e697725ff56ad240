"""`causcf serve`: a model's exports over TensorFlow Serving's REST protocol."""

from causcf.stages import JobFile, open_job
from deploy.serving.server import Server

DEFAULT_PORT = 8501  # TensorFlow Serving's customary one
DEFAULT_HOST = "127.0.0.1"


def serve(
    job: JobFile,
    port: int = DEFAULT_PORT,
    host: str = DEFAULT_HOST,
    model: str | None = None,
    wait: bool = True,
) -> Server:
    """Serves the newest export, and each later one, until SIGTERM or SIGINT. Port 0 takes any free port.

    With `wait=False` it returns the running server, which has a `url` and a `stop`, and works in `with`.
    """
    server = Server(open_job(job, model), host, port)
    if wait:
        server.wait()
    return server
