"""receipt.html in headless Chromium. With HARNESS_SCREENSHOTS=FOLDER, each view is saved there."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.evidence import samples

pytestmark = pytest.mark.slow

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --remote-debugging-pipe"""
WORST_CONTRAST = """(() => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
        .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
        .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
    const behind = e => {
        const colour = getComputedStyle(e).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
    };
    return Math.min(...[...document.querySelectorAll("main *")]
        .filter(e => [...e.childNodes].some(n => n.nodeType === 3 && n.data.trim()))
        .map(e => light(getComputedStyle(e).color) / light(behind(e)))
        .map(ratio => Math.max(ratio, 1 / ratio)));
})()"""


class Browser:
    """One tab, driven by the DevTools protocol over Chromium's descriptors 3 and 4."""

    def __init__(self, channel):
        self.channel, self.unread, self.session, self.events, self.count = channel, b"", {}, [], 0
        target = self.ask("Target.createTarget", url="about:blank")
        self.session = self.ask("Target.attachToTarget", **target, flatten=True)
        self.ask("Page.enable")
        self.ask("Network.enable")

    def receive(self):
        while b"\0" not in self.unread:
            more = self.channel.recv(1 << 20)
            assert more, "Chromium ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def ask(self, method, **params):
        self.count += 1
        request = {"id": self.count, "method": method, "params": params, **self.session}
        self.channel.sendall(json.dumps(request).encode() + b"\0")
        while (reply := self.receive()).get("id") != self.count:
            pass
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, out, width=1200, scheme="light"):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.ask("Emulation.setDeviceMetricsOverride", **size)
        self.ask("Emulation.setScrollbarsHidden", hidden=True)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.ask("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.ask("Page.navigate", url=(out / "receipt.html").as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def value(self, script):
        return self.ask("Runtime.evaluate", expression=script, returnByValue=True)["result"][
            "value"
        ]

    def each(self, selector, script):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(e => {script})")

    def screenshot(self, path):
        width, height = self.value("[innerWidth, Math.min(document.body.scrollHeight, 3000)]")
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        shot = self.ask("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not shutil.which("chromium"):
        subprocess.run(
            [Path(__file__).parents[2] / "container/provision.sh", "chromium"], check=True
        )
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    ours, theirs = socket.socketpair()
    ours.settimeout(120)
    with ours, theirs:
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4<&0 </dev/null', "sh", *flags]
        process = subprocess.Popen(command, stdin=theirs, start_new_session=True)
        theirs.close()
        try:
            yield Browser(ours)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.mark.parametrize("sample", ["passed", "failed", "errored", "hostile"])
@pytest.mark.parametrize("width", [375, 1200])
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_fits_is_legible_and_asks_for_nothing(browser, tmp_path, sample, width, scheme):
    out = getattr(samples, sample)(tmp_path)
    browser.open(out, width, scheme)
    if folder := os.environ.get("HARNESS_SCREENSHOTS"):
        browser.screenshot(Path(folder) / f"{sample}-{width}-{scheme}.png")
    browser.each("details", "e.open = true")
    assert browser.value("document.documentElement.scrollWidth") <= width
    assert browser.value(WORST_CONTRAST) >= 4.5
    red = browser.value("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
    assert (red < 64) is (scheme == "dark")
    requests = [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")]
    assert requests == [(out / "receipt.html").as_uri()]


def test_verdict_trust_and_findings_are_on_a_phones_first_screen(browser, tmp_path):
    browser.open(samples.failed(tmp_path), 375)
    parts = browser.each(
        "#verdict, .card:first-child, #findings li",
        "[e.innerText, e.getBoundingClientRect().bottom]",
    )
    assert [text.split()[:2] for text, _ in parts] == [
        ["FAIL"],
        ["Trust", "shared"],
        ["planted", "conftest.py"],
    ]
    assert max(bottom for _, bottom in parts) < 667


def test_what_the_agent_wrote_stays_text(browser, tmp_path):
    browser.open(samples.hostile(tmp_path))
    assert browser.each("script, img, a, [onerror], [style*=display]", "e.outerHTML") == []
    assert "<script>document.title='owned'</script>" in browser.each("blockquote", "e.innerText")[0]
    assert browser.each("footer", "e.parentElement.tagName") == ["MAIN"]


def test_a_thousand_steps_are_all_there_and_unfold(browser, tmp_path):
    browser.open(samples.long(tmp_path), 375)
    assert browser.each(".call pre", "e.checkVisibility()") == [False] * 2250
    browser.each(".call:last-child summary", "e.click()")
    assert browser.each(".call", "e.innerText.includes('1 passed')") == [False] * 999 + [True]
