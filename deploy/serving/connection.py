"""uvicorn's quicker HTTP parser, with the limit on headers that only its slower one has."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from deploy.serving.refusals import MAX_HEADER_BYTES


class Connection(HttpToolsProtocol):
    _header_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {MAX_HEADER_BYTES // 2**20} MiB.")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)
