"""Who may use a server, what it will not open, and its limits. Only loopback is ever bound."""

import io
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import av
import numpy as np
import pytest
import soundfile
from server.conftest import TOKEN

from xvecflow import InputError
from xvecflow.audio.av_decoder import AvDecoder
from xvecflow.server.settings import TOKEN_VARIABLE, is_loopback, listen, read_token
from xvecflow.server.worker import Worker


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


def silence(seconds, rate=16000, channels=1):
    content = io.BytesIO()
    soundfile.write(content, np.zeros((int(seconds * rate), channels), "i2"), rate, format="FLAC")
    return "quiet.flac", content.getvalue()


def begin_upload(client, size, body=b"", route="/embed", kind="multipart/form-data; boundary=b"):
    """Send the headers of an upload, and as much of it as is given."""
    connection = HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    connection.request("POST", route, body, {"Content-Length": str(size), "Content-Type": kind})
    return closing(connection)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "", "localhost.example", "0"])
def test_another_address_needs_a_token_before_anything_is_bound(host, xvecflow, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it was bound"))
    assert "needs a token" in xvecflow("serve", "system", "--host", host, status=1).err
    monkeypatch.setenv(TOKEN_VARIABLE, "")
    assert "16 to 512" in xvecflow("serve", "system", "--host", host, status=1).err
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    assert read_token(None, host) == TOKEN


def test_loopback_needs_no_token():
    assert all(map(is_loopback, ["127.0.0.1", "127.0.0.2", "::1", "[::1]", "LocalHost"]))
    assert read_token(None, "localhost") is None


@pytest.mark.parametrize("text", ["", "short", f"{TOKEN} {TOKEN}", f"{TOKEN}é"])
def test_a_weak_or_garbled_token_is_refused_and_not_shown(text, tmp_path):
    (tmp_path / "token").write_text(text)
    with pytest.raises(InputError, match="should hold only the token") as refused:
        read_token(tmp_path / "token", "127.0.0.1")
    assert TOKEN not in str(refused.value)


def test_a_port_in_use_is_reported_before_the_system_is_read(xvecflow):
    with listen("localhost", 0) as taken:
        said = xvecflow("serve", "absent", "--port", taken.getsockname()[1], status=1)
    assert "Address already in use. Choose another" in said.err


def test_a_missing_extra_is_named(xvecflow, monkeypatch):
    monkeypatch.setattr("xvecflow.cli.serve.find_spec", lambda name: None)
    assert "extra 'server'" in xvecflow("serve", "system", status=1).err


def test_every_route_about_people_needs_the_token(serve):
    client = serve(token=TOKEN)
    routes = client.get("/openapi.json").json()["paths"]
    del routes["/health"]
    assert len(routes) == 8
    for given in ("", TOKEN, f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é".encode()):
        for route, (method,) in routes.items():
            response = client.request(method, route, headers={"Authorization": given})
            assert response.status_code == 401
    behind_proxy = {"Authorization": f"bearer {TOKEN}", "Host": "voices.example"}
    assert client.get("/people", headers=behind_proxy).json() == []
    assert client.get("/").status_code == 200


def test_other_sites_cannot_use_a_server_without_a_token(serve, enrolled):
    client = serve()
    port = client.base_url.port
    for headers in (
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": f"site.example:{port}", "Origin": f"http://site.example:{port}"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "localhost:80@site.example"},
    ):
        for method, route in (("POST", "/remove"), ("GET", "/people"), ("OPTIONS", "/remove")):
            response = client.request(method, route, data={"name": "ann"}, headers=headers)
            assert response.status_code == 403, headers
    assert "ann" in enrolled
    for host in (f"127.0.0.1:{port}", "localhost:9000", "[::1]:9000", "[::1]"):
        own = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        assert client.get("/people", headers=own).status_code == 200
    linked = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert linked.status_code == 200
    assert "frame-ancestors 'none'" in linked.headers["Content-Security-Policy"]


def test_no_path_url_or_playlist_is_opened(serve, files, tmp_path, monkeypatch):
    client, real = serve(), files["ann"][0]
    monkeypatch.chdir(real.parent)
    with listen("127.0.0.1", 0) as decoy:
        url = f"http://127.0.0.1:{decoy.getsockname()[1]}/a.wav"
        for place in (str(real), real.name, real.as_uri(), url):
            for response in (
                client.post("/embed", data={"file": place}),
                client.post("/embed", files={"file": (None, place)}),
                client.post("/embed", json={"file": place}),
                client.post("/verify", data={"enrolled": place}, files={"file": b"x"}),
            ):
                assert response.status_code == 400
                assert "no path and no URL" in response.json()["error"]
            uploads = {
                "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{place}\n#EXT-X-ENDLIST",
                "a.ffconcat": f"ffconcat version 1.0\nfile '{place}'\n",
                "a.pls": f"[playlist]\nFile1={place}\n",
                "wav.scp": f"a {place}\n",
                place: "the name is real, and the content is not",
                f"touch {tmp_path}/ran |": "a Kaldi command as the name",
            }
            parts = [(name, text.encode()) for name, text in uploads.items()]
            for answer in client.ask("/embed", *parts, status=422).json():
                assert "unreadable" in answer["error"]
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()
    assert not os.path.lexists(tmp_path / "ran")


def test_a_large_request_is_refused_unread_or_at_the_limit(serve, files):
    client = serve(megabytes=1, files=2)
    with begin_upload(client, 1_000_001) as unsent:
        response = unsent.getresponse()
        assert response.status == 413
        assert "limit of 1 MB" in json.load(response)["error"]
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    chunked = client.post("/embed", content=iter([head, *[bytes(100_000)] * 11]), headers=kind)
    assert chunked.status_code == 413
    assert "files is 2" in client.refusal("/embed", *[files["ann"][0]] * 3)
    assert client.post("/embed", content=b"no form", headers=kind).status_code == 400
    client.ask("/embed", files["ann"][0])


def test_long_audio_is_refused_however_it_is_packed(serve, monkeypatch):
    client = serve(seconds=4)
    assert "silent" in client.ask("/embed", silence(4), status=422).json()[0]["error"]
    assert "quiet.flac: takes" in client.refusal("/embed", silence(4.1), status=413)
    client.refusal("/verify", silence(3), enrolled=[silence(2)], status=413)
    client.refusal("/embed", silence(3, channels=2), channel="each", status=413)
    assert "count 4 times" in client.refusal("/embed", silence(1.1, 192_000, 8), status=413)

    # Its header gives no exact length.
    content, blocks, decoded = io.BytesIO(), AvDecoder.blocks, []
    with av.open(content, "w", "matroska") as container:
        stream = container.add_stream("flac", rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 120 * 16000), "i2"), "s16", "mono")
        frame.sample_rate, frame.pts = 16000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])

    def counting(*arguments):
        for block in blocks(*arguments):
            decoded.append(len(block))
            yield block

    monkeypatch.setattr(AvDecoder, "blocks", counting)
    assert "limit of 4 seconds" in client.refusal("/embed", ("a", content.getvalue()), status=413)
    assert 4 < sum(decoded) / 16000 < 20


def test_a_busy_server_refuses_at_once_and_skips_clients_who_left(
    serve, system, gallery, files, monkeypatch
):
    started, go_on, queued, skipped = (threading.Event() for _ in range(4))
    embed, run, ann = system._engine.embed, Worker.run, files["ann"][0]

    def held(*arguments):
        started.set()
        assert go_on.wait(60)
        return embed(*arguments)

    async def watched(*arguments):
        if started.is_set():
            queued.set()
        try:
            return await run(*arguments)
        finally:
            skipped.set()

    monkeypatch.setattr(system._engine, "embed", held)
    monkeypatch.setattr(Worker, "run", watched)
    client = serve(queue=2, seconds=5)
    with ThreadPoolExecutor(1) as other:
        first = other.submit(client.ask, "/embed", ann)
        try:
            assert started.wait(60)
            client.refusal("/embed", silence(6), status=413)
            client.refusal("/embed", ann, channel="third")
            form = {"files": {"file": ann.read_bytes()}, "data": {"name": "ann"}}
            request = client.build_request("POST", "/enroll", **form)
            body, kind = request.read(), request.headers["Content-Type"]
            with begin_upload(client, len(body), body, "/enroll", kind):
                assert queued.wait(60)
                assert client.ask("/embed", ann, status=503).headers["Retry-After"] == "1"
                assert all(client.get(each).is_success for each in ("/health", "/people"))
            assert skipped.wait(60)
        finally:
            go_on.set()
        first.result()
    client.ask("/embed", ann)
    assert not len(gallery)


def test_a_stalled_upload_loses_its_place(serve):
    client = serve(queue=1, silence=0.3)
    with begin_upload(client, 1000, b"--b\r\n") as stalled:
        assert stalled.getresponse().status == 408
    client.refusal("/remove", name="ann", status=404)
