"""Let a job say what a whole study shows, and what to run next."""

import dataclasses
import sys
import tempfile
from pathlib import Path

from heliostat.results import Conclusion
from heliostat.spec.redaction import Scrubber
from heliostat.storage.loading import load_result
from heliostat.storage.studies import StudyStore
from heliostat.study.options import Options
from heliostat.study.plan import Plan


def draw_conclusion(plan: Plan, study: StudyStore) -> Conclusion | None:
    """Call the job's `conclude` on a study whose trials have all ended well, and store the files it writes."""
    if plan.job.conclude is None:
        return None
    result = dataclasses.replace(load_result(plan.home, study), status="finished")
    # In an attempt the job's file is the main module, and so it is named in the pickles among the artifacts.
    main, own = sys.modules["__main__"], sys.modules.get(plan.job.function.__module__)
    with tempfile.TemporaryDirectory() as scratch:
        sys.modules["__main__"] = own or main
        try:
            conclusion = plan.job.conclude(result, Path(scratch))
        finally:
            sys.modules["__main__"] = main
        for file in filter(Path.is_file, Path(scratch).rglob("*")):
            study.artifacts.write(file.relative_to(scratch).as_posix(), file.read_bytes())
    scrub = Scrubber(plan.resolver.all_secrets.values())
    return conclusion and dataclasses.replace(conclusion, text=scrub(conclusion.text))


def follow_up(options: Options, conclusion: Conclusion | None) -> Options | None:
    """Return the options of the study that a conclusion asks for next, except under --debug."""
    if not (conclusion and conclusion.then) or options.debug:
        return None
    values = options.values | conclusion.then.get("values", {})
    return Options.checked(**dict(options) | conclusion.then | {"values": values})
