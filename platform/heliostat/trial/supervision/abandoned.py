"""Working folders whose fork server died too, as in a power cut."""

from heliostat.storage.home import Home
from heliostat.storage.leases import is_alive
from heliostat.trial.folder import put_away


def put_away_abandoned(home: Home) -> None:
    """Move the files in dead launches' working folders to their trials. A folder's name starts with its launch."""
    work = home.root / "work"
    for name in work.names() if work.local else ():
        if work.local and "." not in name and not is_alive(home, name.partition("-")[0]):
            put_away(work.local / name)
