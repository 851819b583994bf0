"""The page, in Chromium, whose microphone plays a file."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright
from server.conftest import TOKEN

MARKUP = '<img src=x onerror="document.title=1">&amp;'
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(chromium, talks):
    flags = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-audio-capture={talks[0]}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--disable-gpu",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    opened, errors = browser.new_page(), []
    opened.set_default_timeout(60_000)
    opened.on("pageerror", lambda error: errors.append(error))
    opened.on("dialog", lambda dialog: dialog.accept())
    yield opened
    opened.close()
    assert not errors


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def test_a_visitor_enrolls_identifies_records_and_removes(
    page, serve, system, gallery, files, talks
):
    client, result = serve(token=TOKEN), page.locator("#result")
    page.goto(str(client.base_url))
    expect(page.get_by_text("no defence against replayed or synthetic speech")).to_be_visible()
    page.fill("#token", "wrong")
    press(page, "Continue")
    expect(result).to_contain_text("not this server's token")
    page.fill("#token", TOKEN)
    press(page, "Continue")

    for name, own in ((MARKUP, files["ann"][:2]), ("bo", files["bo"][:1])):
        page.set_input_files("#files", own)
        page.fill("#name", name)
        press(page, "Enroll")
        expect(result).to_contain_text(f"is enrolled as {name}.")
    assert [each[:2] for each in gallery.people()] == [(MARKUP, 2), ("bo", 1)]
    expect(page.locator("#people td:first-child")).to_have_text([MARKUP, "bo"])

    unknown = files["ann"][-1]
    page.evaluate(DROP, ["<img src=y>.wav", list(unknown.read_bytes())])
    page.fill("#threshold", "-1000")
    press(page, "Identify")
    best = system.identify(gallery, unknown, threshold=-1000).candidates[0]
    expect(result.locator("h3")).to_have_text(f"<img src=y>.wav: {best.speaker}")
    expect(result.locator("tr").nth(1)).to_contain_text(f"{best.speaker}{best.score:.3f}")

    page.set_input_files("#files", talks[0])
    page.fill("#speakers", "2")
    press(page, "Who spoke when")
    turns = system.diarize(talks[0], speakers=2, gallery=gallery, name_threshold=-1000)
    names = list(dict.fromkeys(turn.speaker for turn in turns))
    expect(result.locator(".timeline > bdi")).to_have_text(names)
    expect(result.locator(".track button")).to_have_count(len(turns))
    last = turns[-1]
    page.get_by_title(f"{last.speaker}, {last.start:.1f} to").click()
    assert page.locator("audio").evaluate("player => player.currentTime") >= last.start - 0.01 > 0
    assert not page.locator("img").count()

    page.evaluate(DROP, ["notes.txt", list(b"no audio")])
    press(page, "Identify")
    expect(result.locator(".error")).to_contain_text("notes.txt: unreadable")
    good = {"name": "good.wav", "mimeType": "audio/wav", "buffer": files["bo"][0].read_bytes()}
    page.set_input_files("#files", [good, good | {"name": "bad.wav", "buffer": b"no audio"}])
    press(page, "Enroll")
    expect(result).to_contain_text("good.wav was already enrolled as bo.")
    expect(result.get_by_text("bad.wav: unreadable")).to_have_count(1)

    press(page, "Record")
    page.get_by_role("button").filter(has_text=re.compile(r"Stop \((?![012] )")).click()
    expect(page.locator("#clips")).to_have_text("recording")
    page.fill("#name", "cy")
    press(page, "Enroll")
    expect(result).to_contain_text("recording is enrolled as cy.")
    assert gallery.voice("cy").seconds > 1

    press(page, f"Remove {MARKUP}")
    expect(page.locator("#people td:first-child")).to_have_text(["bo", "cy"])
    assert MARKUP not in gallery
    assert page.title() == "xvecflow"


def test_another_site_in_the_same_browser_cannot_erase_anybody(page, serve, enrolled, tmp_path):
    url = serve().base_url
    erase = """url => fetch(url, {
      method: "POST", mode: "no-cors", body: new URLSearchParams({name: "ann"})
    }).catch(() => {})"""
    (tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.05,)).start()
        try:
            page.goto(f"http://127.0.0.1:{site.server_port}")
            page.evaluate(erase, str(url.join("/remove")))
        finally:
            site.shutdown()
    assert "ann" in enrolled
    page.goto(str(url))
    page.evaluate(erase, str(url.join("/remove")))
    assert "ann" not in enrolled
