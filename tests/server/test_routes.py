"""Each route gives its command's JSON, as the OpenAPI description says it will."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from gallery.conftest import make_system
from server.conftest import TOKEN, Client

from xvecflow.server.app import WARNINGS_HEADER


def as_described(client, response):
    """Return the answer, having checked that the description has its types and all its fields."""
    description, request = client.get("/openapi.json").json(), response.request
    for schema in description["components"]["schemas"].values():
        schema["additionalProperties"] = False
    responses = description["paths"][request.url.path][request.method.lower()]["responses"]
    own = responses.get(str(response.status_code), responses["default"])
    jsonschema.validate(response.json(), description | own["content"]["application/json"]["schema"])
    return response.json()


def test_the_routes_answer_as_the_commands_do(
    serve, system, enrolled, files, talks, xvecflow, tmp_path
):
    client, people, (talk, call) = serve(), enrolled.path, talks
    ann, cy, bad = files["ann"][-1], files["cy"][0], tmp_path / "bad.wav"
    bad.write_text("no audio")
    named = {"names": True, "name_threshold": -1000, "speakers": 2}
    # The route, its recordings and its other fields; then the command's arguments before the files.
    for route, audio, fields, arguments in (
        ("embed", [ann, bad, cy], {}, []),
        ("embed", [call, bad, ann], {"channel": "each"}, ["--channel", "each"]),
        (
            "verify",
            [ann, cy],
            {"name": "ann", "prior": 0.01},
            ["--name=ann", "--prior=.01", people],
        ),
        (
            "verify",
            [ann],
            {"name": "bo", "false_accept": "1%"},
            ["--name=bo", "--false-accept=1%", people],
        ),
        (
            "verify",
            [call],
            {"enrolled": [cy], "channel": "B", "threshold": 2},
            ["--channel=2", "--threshold=2", cy],
        ),
        ("verify", [ann], {"enrolled": [call], "enroll_channel": 1}, ["--enroll-channel=1", call]),
        ("identify", [ann, bad, cy], {}, [people]),
        (
            "identify",
            [cy],
            {"top": 1, "false_accept": "2%"},
            ["--top=1", "--false-accept=2%", people],
        ),
        ("diarize", [talk], {"min_speakers": 2}, ["--min-speakers=2"]),
        ("diarize", [talk], named, ["--gallery", people, "--name-threshold=-1000", "--speakers=2"]),
    ):
        failed = bad in audio
        response = client.ask(f"/{route}", *audio, status=422 if failed else 200, **fields)
        said = xvecflow(route, system.folder, *arguments, *audio, "--json", status=int(failed))
        # People who were prepared one by one, and not together, may differ in the last bit.
        printed = json.loads(said.out, parse_float=lambda x: pytest.approx(float(x), rel=1e-12))
        assert as_described(client, response) == printed, (route, fields)
    assert {turn["speaker"] for turn in response.json()[0]["turns"]} & {"ann", "bo"}


def test_people_are_enrolled_listed_and_erased(serve, system, gallery, files, xvecflow, tmp_path):
    client, name, bad = serve(), "Zoë/<b> & ..", tmp_path / "bad.wav"
    bad.write_bytes(b"")
    audio = [*files["ann"][:2], files["ann"][0]]
    added = as_described(client, client.ask("/enroll", *audio, name=name))
    assert added == xvecflow("enroll", system.folder, "other.db", name, *audio, "--json").json
    partly = as_described(client, client.ask("/enroll", bad, files["bo"][0], name="bo", status=422))
    assert [each["is_new"] for each in partly] == [False, True]
    assert "bad.wav: empty" in client.refusal("/enroll", bad, name="cy")
    listed = as_described(client, client.get("/people"))
    assert listed == xvecflow("gallery", "list", gallery.path, "--json").json
    assert [(each["name"], each["recordings"]) for each in listed] == [(name, 2), ("bo", 1)]
    # An upload's name must not become a path that a rebuild would open.
    assert {each.path for each in gallery.recordings()} == {None}

    assert "'cy' is not enrolled" in client.refusal("/remove", name=["bo", "cy"], status=404)
    (erased,) = as_described(client, client.ask("/remove", name=name, recording=added[0]["id"]))
    assert erased["recordings"] == 1
    assert [each.id for each in gallery.recordings(name)] == [added[1]["id"]]
    assert len(client.ask("/remove", name=[name, "bo"]).json()) == 2
    assert client.get("/people").json() == []
    assert "Zoë".encode() not in gallery.path.read_bytes()
    assert "nobody is enrolled" in client.refusal("/identify", files["ann"][0])


def test_clients_at_once_get_their_own_answers_and_warnings(serve, system, files, talks):
    client, call = serve(), talks[1]
    audio = [call, *files["ann"][:2], call, files["bo"][0], call] * 2
    expected = {path: system.embed(path).tolist() for path in audio}
    with ThreadPoolExecutor(len(audio)) as clients:
        responses = list(clients.map(lambda path: client.ask("/embed", path), audio))
    for path, response in zip(audio, responses, strict=True):
        assert response.json() == [{"file": str(path), "xvector": expected[path]}]
        warnings = json.loads(response.headers.get(WARNINGS_HEADER, "[]"))
        assert all(each.startswith(str(path)) for each in warnings)
        assert any("two sides of a call" in each for each in warnings) == (path == call)


def test_many_warnings_fit_into_a_header(serve, system, gallery, files):
    audio = files["ann"] + files["bo"]
    gallery.enroll(system, "ann", audio)
    uploads = [("語" * 200 + str(n), each.read_bytes()) for n, each in enumerate(audio)]
    header = serve().ask("/enroll", *uploads, name="bo").headers[WARNINGS_HEADER]
    assert len(header) <= 3000
    first, *_, last = json.loads(header)
    assert first.startswith("語")
    assert re.fullmatch(r"\.\.\. and \d+ more warnings\.", last)


def test_a_fault_in_a_form_is_named(serve, enrolled, files):
    client, ann = serve(), files["ann"][0]
    for route, fields, message in (
        ("/identify", {"treshold": 1}, "no field 'treshold'. Did you mean 'threshold'?"),
        ("/embed", {"system": "x"}, "Its fields are: file, channel."),
        ("/identify", {"prior": "0,5"}, "'prior' should be a valid number, not '0,5'."),
        ("/identify", {"prior": 1}, "between 0 and 1"),
        ("/identify", {"threshold": "nan"}, "should be a score"),
        ("/identify", {"top": 10**6}, "'top' should be less than or equal to 1000"),
        ("/identify", {"threshold": 1, "false_accept": "1%"}, "not both"),
        ("/identify", {"false_accept": "0.001%"}, "too small for 0.001% false accepts with 2"),
        ("/identify?threshold=1", {}, "not part of the URL"),
        ("/embed", {"channel": "third"}, "a number from 1"),
        ("/verify", {}, "Give either 'name'"),
        ("/verify", {"name": "ann", "enrolled": [ann]}, "Give either 'name'"),
        ("/verify", {"name": "ann", "enroll_channel": 1}, "applies to 'enrolled'"),
        ("/diarize", {"speakers": 2, "threshold": 0}, "not both"),
        ("/diarize", {"name_threshold": 0}, "needs names=true"),
        ("/enroll", {}, "'name' is missing"),
        ("/enroll", {"name": "a\tb"}, "control character"),
        ("/enroll", {"name": "a", "channel": "each"}, "from one channel"),
    ):
        assert message in client.refusal(route, ann, **fields), (route, fields)
    as_form = {"Content-Type": "application/x-www-form-urlencoded"}
    bare = client.post("/embed", content=b"RIFF\0\1&\2", headers=as_form).json()["error"]
    assert bare.endswith("With curl: -F file=@a.wav")
    assert "'name' is missing" in client.refusal("/remove")
    assert "give one name" in client.refusal("/remove", name=["ann", "bo"], recording=1)
    assert "has no recording 99" in client.refusal("/remove", name="ann", recording=99)
    unknown = client.ask("/verify", ann, name="cy", status=404)
    assert "'cy' is not enrolled" in as_described(client, unknown)["error"]
    assert len(enrolled) == 2


def test_without_a_gallery_the_other_routes_work(serve, files):
    client, ann = serve(people=None), files["ann"][0]
    assert as_described(client, client.get("/info"))["gallery"] is None
    assert client.ask("/verify", ann, enrolled=[ann]).json()[0]["same"] is not None
    for route, fields in (
        ("/identify", {}),
        ("/enroll", {"name": "a"}),
        ("/diarize", {"names": 1}),
    ):
        assert "--gallery" in client.refusal(route, ann, status=404, **fields)


def test_the_description_offers_uploads_and_any_token(serve):
    description = serve(token=TOKEN).get("/openapi.json").json()
    assert "replayed or synthetic speech" in description["info"]["description"]
    for route in ("/embed", "/verify", "/identify", "/diarize", "/enroll"):
        operation = description["paths"][route]["post"]
        assert list(operation["requestBody"]["content"]) == ["multipart/form-data"]
        assert operation["security"] == [{"HTTPBearer": []}]
    assert "HTTPValidationError" not in description["components"]["schemas"]


def test_faults_of_the_server_are_not_blamed_on_the_client(
    serve, system, enrolled, files, monkeypatch
):
    client, ann = serve(), files["ann"][0]
    enrolled.path.write_bytes(b"not a gallery any more" * 100)
    assert "is not a gallery" in client.refusal("/identify", ann, status=500)
    with monkeypatch.context() as patch:
        patch.setattr(system._engine, "embed", lambda *_: 1 / 0)
        assert "terminal shows why" in client.refusal("/embed", ann, status=500)
    client.ask("/embed", ann)


def test_the_command_serves_until_it_is_interrupted(system, files, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", encoding="utf-8-sig")
    command = [sys.executable, "-c", "from xvecflow.cli import main; main()", "serve"]
    command += [system.folder, "--port=0", "--gallery=new.db", "--token-file=token"]
    command += ["--max-seconds=7", "--max-queue=3", "--max-megabytes=2"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        try:
            assert "replayed or synthetic speech" in server.stderr.readline()
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+", server.stderr.readline())
            with Client(base_url=url, trust_env=False, timeout=60) as client:
                assert client.get("/people").status_code == 401
                client.headers["Authorization"] = f"Bearer {TOKEN}"
                limits = client.get("/info").json()["limits"]
                assert (limits["seconds"], limits["queue"], limits["megabytes"]) == (7, 3, 2)
                client.ask("/enroll", files["ann"][0], name="ann")
                assert WARNINGS_HEADER in client.ask("/enroll", files["ann"][0], name="bo").headers
            os.kill(server.pid, signal.SIGINT)
            # Nothing more is printed, so nobody's name is.
            assert (server.stderr.read(), server.wait(60)) == ("", 0)
        finally:
            server.kill()


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_wrong_gallery_stops_the_command(is_ours, system, enrolled, xvecflow, tmp_path):
    other = make_system(tmp_path / "other", weight_scale=2)
    if not is_ours:
        enrolled.path.write_text("name,file\n" * 100)
    said = xvecflow("serve", other.folder, "--port=0", "--gallery", enrolled.path, status=1)
    assert ("another model" if is_ours else "is not a gallery") in said.err


def test_two_names_in_one_request_are_refused_and_nobody_is_enrolled(serve, gallery, files):
    said = serve().refusal("/enroll", files["ann"][0], files["bo"][0], name=["ann", "bo"])
    assert "'name' is given 2 times" in said
    assert len(gallery) == 0
