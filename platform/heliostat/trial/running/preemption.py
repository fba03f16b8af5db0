"""Notice SIGTERM inside an attempt, whichever handler the job gives it."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from heliostat.trial.channel import Channel

announced = threading.Event()


def watch(channel: Channel) -> None:
    """Report SIGTERM to the supervisor before the job's own handler runs, which may exit with status 0."""
    install, own_pid = signal.signal, os.getpid()

    def install_watched(number: int, handler: Any) -> Any:
        if number != signal.SIGTERM or not callable(handler):
            return install(number, handler)

        def handle(number: int, frame: Any) -> Any:
            if os.getpid() == own_pid:  # a pool ends its own workers with this signal
                channel.tell("preempted")
                announced.set()
            return handler(number, frame)

        return install(number, handle)

    signal.signal = install_watched  # type: ignore[assignment]


@contextmanager
def deferred() -> Iterator[None]:
    """Let SIGTERM only set `announced`, unless the job handles it itself."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: None)
    ours = signal.getsignal(signal.SIGTERM)

    def give_up() -> None:
        if signal.getsignal(signal.SIGTERM) is ours and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    os.register_at_fork(after_in_child=give_up)
    try:
        yield
    finally:
        give_up()
