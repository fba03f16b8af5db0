"""A journal for testing a method's resume without the platform."""

import shutil
from contextlib import contextmanager
from types import SimpleNamespace


class FolderJournal:
    rank = 0

    def __init__(self, folder, resume_from=None):
        self.folder, self.resume_from, self.rows = folder, resume_from, {}

    def log(self, step, metrics):
        assert not self.rows.keys() & {(step, name) for name in metrics}
        self.rows |= {(step, name): value for name, value in metrics.items()}

    def steps(self, steps, **state):
        """Resuming through `steps` is the platform's work, and is tested with the jobs."""
        assert self.resume_from is None
        return iter(steps)

    @contextmanager
    def checkpoint(self, step):
        shutil.rmtree(self.folder / str(step), ignore_errors=True)
        (self.folder / str(step)).mkdir()
        yield self.folder / str(step)

    def last_checkpoint(self):
        step = self.resume_from
        return None if step is None else SimpleNamespace(step=step, path=self.folder / str(step))
