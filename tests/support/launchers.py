"""Fork servers that last for the whole test run, so that libraries are imported once and not for each launch."""

from heliostat.trial.supervision.launcher import Launcher
from support import warm


class SharedLaunchers:
    """Stands in for `Launcher`. A server is fixed in its threads, its terminal and whether it began warm."""

    _by_kind = {}  # noqa: RUF012
    _is_new = True

    def start(self, start, streams):
        kind = start.variables["OMP_NUM_THREADS"], start.debug, warm.is_allowed("attempts")
        self._chosen = self._by_kind.setdefault(kind, Launcher())
        if self._is_new:  # what one test's job keeps out of the server need not stay out for all later ones
            self._is_new = False
            self._chosen._habits.kept_out.clear()
        return self._chosen.start(start, streams)

    def close(self):
        pass

    def __getattr__(self, name):
        return getattr(self.__dict__["_chosen"], name)

    @classmethod
    def close_all(cls):
        for launcher in cls._by_kind.values():
            launcher.close()
