"""Real servers on free loopback ports, each in a thread of this process."""

import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import numpy as np
import pytest
import soundfile
from cli.conftest import xvecflow  # noqa: F401
from gallery.conftest import CALIBRATION, corpus, files, gallery, make_system, random_backend  # noqa: F401
from recognition.test_false_accepts import evenly_spaced

from xvecflow import System
from xvecflow.server.app import make_server
from xvecflow.server.settings import Limits, listen, url_of

TOKEN = "a-token-for-the-tests"


class Client(httpx2.Client):
    def ask(self, route, *file, status=200, enrolled=(), **fields):
        """Upload paths under their own names, or pairs of a name and bytes."""
        parts = [
            (field, (str(each), each.read_bytes()) if isinstance(each, Path) else each)
            for field, uploads in (("file", file), ("enrolled", enrolled))
            for each in uploads
        ]
        response = self.post(route, files=parts, data=fields)
        assert response.status_code == status, response.text
        return response

    def refusal(self, route, *file, status=400, **fields):
        return self.ask(route, *file, status=status, **fields).json()["error"]


@contextmanager
def serving(system, people, token=None, **limits):
    server = make_server(system, people, Limits(**limits), token)
    with listen("127.0.0.1", 0) as listener:
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with Client(base_url=url, timeout=60, trust_env=False, verify=False) as client:
                assert client.get("/health").json() == {"status": "ok"}
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def system(tmp_path_factory):
    """It is calibrated, and has dev scores."""
    folder = tmp_path_factory.mktemp("served") / "system"
    make_system(folder, random_backend("plda", cohort=True), CALIBRATION)
    evenly_spaced({1: 0, 2: 0.25, 4: 0.5}).save(folder)
    return System(folder, device="cpu")


@pytest.fixture
def serve(system, gallery):  # noqa: F811
    """Start a server with the test's gallery: serve(token=..., seconds=...)."""
    with ExitStack() as servers:
        yield lambda people=gallery, **options: servers.enter_context(
            serving(system, people, **options)
        )


@pytest.fixture
def enrolled(system, gallery, files):  # noqa: F811
    for name in ("ann", "bo"):
        gallery.enroll(system, name, files[name][:2])
    return gallery


@pytest.fixture(scope="session")
def talks(tmp_path_factory, files):  # noqa: F811
    """Ann and Bo in turn, and on the two sides of a call."""
    folder = tmp_path_factory.mktemp("talks")
    ann, bo = (
        np.concatenate([soundfile.read(each)[0] for each in files[name][:2]])
        for name in ("ann", "bo")
    )
    soundfile.write(folder / "talk.wav", np.r_[ann, bo], 16000)
    soundfile.write(folder / "call.wav", np.c_[np.r_[ann, 0 * bo], np.r_[0 * ann, bo]], 16000)
    return folder / "talk.wav", folder / "call.wav"
