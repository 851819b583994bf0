"""A model hub on loopback, which serves folders as repositories.

with MockHub(tmp_path / "hf-home") as hub:
    commit = hub.publish("owner/name", folder)      # again for a new commit on main
    subprocess.run(command, env=os.environ | hub.environment)
    hub.use_in_this_process(monkeypatch)            # or for calls made by the test itself
"""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_INFO = re.compile(r"/api/models/([^/]+/[^/]+)(?:/revision/([^/]+))?")
_FILE = re.compile(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


class MockHub:
    def __init__(self, home):
        self.home = home
        self.requests = []
        """(method, path) of every request."""
        self.downloads = []
        """The names of the files that were sent."""
        self.gated = set()
        """Repositories that list their files and refuse to send them."""
        self.failing = set()
        """Names of files whose download fails."""
        self.silent = False
        """Accept connections and never answer."""
        self._revisions, self._files = {}, {}
        self._stopped = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """From now on, connections are refused."""
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def environment(self):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(self.home),
            "HF_HUB_CACHE": str(self.home / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def use_in_this_process(self, monkeypatch):
        """huggingface_hub reads the environment only when it is imported."""
        from huggingface_hub import constants

        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)
        for name, value in {
            "ENDPOINT": self.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": self.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(self.home / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)

    def publish(self, repository, content, revision="main"):
        """Commit a folder as it is now, or {name: bytes}, to a branch or tag. Return the hash."""
        if not isinstance(content, dict):
            paths = [path for path in content.rglob("*") if path.is_file()]
            content = {path.relative_to(content).as_posix(): path.read_bytes() for path in paths}
        commit = _hash(repr(sorted((name, _hash(data)) for name, data in content.items())).encode())
        self._files[commit] = dict(content)
        self._revisions.setdefault(repository, {}).update({revision: commit, commit: commit})
        return commit

    def answer(self, method, path):
        """Return the status, the headers and the body, or None for no answer."""
        self.requests.append((method, path))
        if self.silent:
            self._stopped.wait()
            return None
        match = _INFO.fullmatch(path) or _FILE.fullmatch(path)
        if match is None or match[1] not in self._revisions:
            # The real hub does not tell a stranger whether a model is private or absent.
            return 401, {"X-Error-Message": "Invalid username or password."}, b""
        commit = self._revisions[match[1]].get(unquote(match[2] or "main"))
        if commit is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self._files[commit]
        if match.re is _INFO:
            info = {"id": match[1], "sha": commit, "siblings": [{"rfilename": n} for n in files]}
            return 200, {"Content-Type": "application/json"}, json.dumps(info).encode()
        name = unquote(match[3])
        if match[1] in self.gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if name not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        if method == "GET":
            if name in self.failing:
                return 500, {}, b""
            self.downloads.append(name)
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{_hash(files[name])}"'}, files[name]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        answer = self.server.hub.answer(self.command, urlsplit(self.path).path)
        if answer is None:
            return
        status, headers, body = answer
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def _hash(data):
    return hashlib.sha1(data).hexdigest()
