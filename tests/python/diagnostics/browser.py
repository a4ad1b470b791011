"""Drives Chromium through the DevTools protocol, over two pipes."""

import base64
import contextlib
import itertools
import json
import os
import select
import shutil
import signal
import subprocess

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
# No host name resolves, so neither the page nor the browser itself reaches the network.
FLAGS = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", "--no-first-run"),
    *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
)


class Tab:
    def __init__(self, process):
        self._process, self._numbers, self._unread = process, itertools.count(1), b""
        self._session = {}
        self.events = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        size = {"width": 1200, "height": 1100, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)

    def send(self, method, **parameters):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 300)[0], "Chromium is silent"
            piece = self._process.stdout.read(1 << 20)
            assert piece, "Chromium has ended"
            self._unread += piece
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def open(self, path):
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.heard("Page.loadEventFired"):
            self._receive()

    def heard(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def evaluate(self, code):
        """Its value, once the page has drawn another frame."""
        options = {"awaitPromise": True, "returnByValue": True}
        self.send("Runtime.evaluate", expression="new Promise(requestAnimationFrame)", **options)
        reply = self.send("Runtime.evaluate", expression=code, **options)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def box_of(self, name):
        return self.evaluate(f"document.getElementById('{name}').getBoundingClientRect().toJSON()")

    def mouse(self, kind, x, y, **more):
        self.send("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **more)

    def drag(self, start, end, **more):
        self.mouse("Pressed", *start, button="left", clickCount=1, **more)
        self.mouse("Moved", *end, button="left", **more)
        self.mouse("Released", *end, button="left", clickCount=1, **more)

    def click(self, name, share=0.5):
        box = self.box_of(name)
        place = box["x"] + share * box["width"], box["y"] + box["height"] / 2
        self.drag(place, place)

    def picture_of(self, name):
        box = self.box_of(name)
        clip = {key: box[key] for key in ("x", "y", "width", "height")} | {"scale": 1}
        return base64.b64decode(self.send("Page.captureScreenshot", clip=clip)["data"])


@contextlib.contextmanager
def open_tab(profile):
    # Chromium reads from descriptor 3 and writes to 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *FLAGS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    arguments = [*command, f"--user-data-dir={profile}"]
    with subprocess.Popen(arguments, **pipes, start_new_session=True) as process:
        try:
            yield Tab(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
