"""A web server on loopback that can misbehave as mirrors do."""

import hashlib
import io
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


def archive(files, mode="w:gz"):
    """Pack contents by name. A TarInfo in place of the content is added as it is."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, content in files.items():
            entry = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo()
            body = b"" if entry is content else content
            entry.name, entry.size = name, len(body)
            tar.addfile(entry, io.BytesIO(body))
    return packed.getvalue()


def checksum(content, algorithm="md5"):
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


class Mirror(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {}
        self.starts = []
        """The first byte that each request asked for."""
        self.faults = []
        """What is wrong with each next answer: any of status, cut, shift, whole and chunked."""

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        if name.startswith("moved/"):
            return self._answer(302, {"Location": self.server.url(name.removeprefix("moved/"))})
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=")[:-1])
        self.server.starts.append(start)
        fault = self.server.faults.pop(0) if self.server.faults else {}
        content = self.server.files.get(name)
        if content is None or "status" in fault:
            return self._answer(fault.get("status", 404), {})
        start = 0 if fault.get("whole") else start + fault.get("shift", 0)
        if start >= len(content):
            return self._answer(416, {"Content-Range": f"bytes */{len(content)}"})
        body = content[start:]
        headers = {"Content-Length": len(body)}
        if fault.get("chunked"):
            headers, body = (
                {"Transfer-Encoding": "chunked"},
                b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body),
            )
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return self._answer(206 if start else 200, headers, body[: fault.get("cut")])

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Mirror() as mirror:
        thread = threading.Thread(target=mirror.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield mirror
        finally:
            mirror.shutdown()
            thread.join()
