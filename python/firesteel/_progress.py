"""A line on the terminal that says what a long wait is for, and then goes away."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

QUIET_SECONDS = 1.0

# The words go after the cursor, which stays where it is. So half a line of the program's own, such
# as a streamed reply, is neither erased nor moved. They do not wrap, so one command erases them.
_ERASE = "\x1b[K"
_DRAW = _ERASE + "\x1b7\x1b[?7l{}\x1b[?7h\x1b8"


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """If standard error is a terminal, shows the activity once the block has taken a second."""
    terminal = _terminal()
    if terminal is None:
        yield
        return
    finished = threading.Event()
    drawer = threading.Thread(target=_draw, args=(terminal, activity, finished), daemon=True)
    with suppress(RuntimeError):  # No thread is to be had, as when Python is exiting.
        drawer.start()
    try:
        yield
    finally:
        finished.set()
        if drawer.is_alive():
            drawer.join()


def _terminal() -> int | None:
    # A log says more, and would run into the line.
    if os.environ.get("TERM") == "dumb" or os.environ.get("FIRESTEEL_LOG"):
        return None
    try:
        descriptor = sys.stderr.fileno()
    except (AttributeError, OSError, ValueError):  # It is None, no file, or closed.
        return None
    return descriptor if os.isatty(descriptor) else None


def _draw(terminal: int, activity: str, finished: threading.Event) -> None:
    start = time.monotonic()
    if finished.wait(QUIET_SECONDS):
        return
    # Names come from users' code and files, and must not send commands to the terminal.
    plain = "".join(letter if letter.isprintable() else "?" for letter in activity)
    with suppress(OSError):
        while True:
            words = f" firesteel: {plain}, {time.monotonic() - start:.0f} s"
            os.write(terminal, _DRAW.format(words).encode())
            if finished.wait(1):
                break
        os.write(terminal, _ERASE.encode())
