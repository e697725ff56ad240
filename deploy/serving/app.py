"""The ASGI application: takes a body within its limit, and hands the work to a thread."""

import asyncio
import contextlib
import os
import re
import traceback
import zlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson

from deploy.serving.refusals import MAX_BODY_BYTES, Refusal, check_body_size

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
Answer = Callable[[str, str, bytes], bytes]  # from the method, the path and the body

MAX_HELD_BYTES = 16 * MAX_BODY_BYTES  # of all requests in flight
BODY_SECONDS = 120
_LARGE_BODY_BYTES = 2**16
_LINGER_SECONDS = 5
# No web page can have one of these as its own name and point it at this machine.
_LOCAL_HOST = re.compile(rb"(?i)(localhost\.?|[0-9.]+|\[[0-9a-f:.]+\]|)(:[0-9]+)?")


class App:
    def __init__(self, answer: Answer, loopback_name: str | None) -> None:
        """On loopback, only requests addressed to that name, `localhost` or an IP address are answered."""
        self._answer, self._loopback_name = answer, loopback_name
        # Large requests queue apart, so that small ones do not wait for them.
        self._small = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "small-request")
        self._large = ThreadPoolExecutor(2, "large-request")
        self._held_bytes = 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        headers, unread, chunks = dict(scope["headers"]), True, list[bytes]()
        try:
            self._check_host(headers.get(b"host", b""))
            check_body_size(int(headers.get(b"content-length", 0)))
            body, unread = await self._read_body(receive, chunks), False
            check_body_size(len(body))
            zipped = headers.get(b"content-encoding") == b"gzip"
            pool = self._large if zipped or len(body) > _LARGE_BODY_BYTES else self._small
            work = asyncio.get_running_loop().run_in_executor(pool, self._work, scope, body, zipped)
            status, reply = await work
        except Refusal as refusal:
            status, reply = _refuse(refusal)
        except asyncio.CancelledError:
            status, reply, unread = *_refuse(Refusal("The server is stopping.", 503)), False
        finally:
            self._held_bytes -= sum(map(len, chunks))

        fields = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": reply, "more_body": unread})
        if unread:
            await _discard_body(receive)
            await send({"type": "http.response.body"})

    def close(self) -> None:
        for pool in self._small, self._large:
            pool.shutdown(cancel_futures=True)

    async def _read_body(self, receive: Receive, chunks: list[bytes]) -> bytes:
        """Gives up as soon as a body that has more to come is too large, or too many are waiting."""
        size = 0
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    chunks.append(message["body"])
                    self._held_bytes += len(message["body"])
                    if not message["more_body"]:
                        return b"".join(chunks)
                    check_body_size(size := size + len(message["body"]))
                    if size > _LARGE_BODY_BYTES and self._held_bytes > MAX_HELD_BYTES:
                        raise Refusal("Too many large requests are waiting. Send this one again later.", 503)
        except TimeoutError:
            raise Refusal(f"The body did not arrive within {BODY_SECONDS} seconds.", 408) from None
        raise Refusal("The body was cut short.")

    def _check_host(self, host: bytes) -> None:
        name = self._loopback_name
        if name and not _LOCAL_HOST.fullmatch(host) and host.split(b":")[0].lower() != name.lower().encode():
            raise Refusal("On loopback, the Host header must be localhost or an IP address.", 403)

    def _work(self, scope: Message, body: bytes, zipped: bool) -> tuple[int, bytes]:
        path = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode("latin-1")
        try:
            return 200, self._answer(scope["method"], path, _unzip(body) if zipped else body)
        except Refusal as refusal:
            return _refuse(refusal)
        except Exception:
            traceback.print_exc()
            return _refuse(Refusal("The server failed. Its log has the cause.", 500))


def _refuse(refusal: Refusal) -> tuple[int, bytes]:
    return refusal.status, orjson.dumps({"error": str(refusal)})


async def _discard_body(receive: Receive) -> None:
    """Most clients read nothing until they have sent everything, and would see a reset, not the refusal."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LINGER_SECONDS):
            while (await receive()).get("more_body"):
                pass


def _unzip(body: bytes) -> bytes:
    try:
        plain = (stream := zlib.decompressobj(wbits=31)).decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise Refusal(f"The body is not valid gzip: {error}") from None
    check_body_size(len(plain))
    if not stream.eof or stream.unused_data:
        raise Refusal("The body is not one whole gzip stream.")
    return plain
