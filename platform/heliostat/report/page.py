"""Studies as one self-contained HTML page."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from heliostat.report import analysis, explorer, sections
from heliostat.report.comparison import changes, differences
from heliostat.report.idle_fields import idle_warning
from heliostat.report.tables import spending_rows
from heliostat.results import IDENTICAL_SEEDS, StudyResult
from heliostat.spec.csv_text import cell_text, columns_of, is_number
from heliostat.spec.trees import flatten
from heliostat_base.errors import UsageError


def render_html(studies: Sequence[StudyResult]) -> str:
    """Return the report as one page of bounded size, which fetches nothing and can run no script but its own."""
    if not studies:
        raise UsageError("A report needs at least one study.")
    titles, script = titles_of(studies), files(__package__).joinpath("page.js").read_text("utf-8")
    later = zip(titles[1:], studies[1:], strict=True)
    return _template().render(
        titles=titles,
        views=[_view(study) for study in studies],
        compared=_compared(titles, studies) if len(studies) > 1 else None,
        comparisons=[(title, differences(studies[0], each), list(changes(studies[0], each))) for title, each in later],
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        identical_seeds=IDENTICAL_SEEDS,
        idle_warning=idle_warning,
        max_rows=sections.MAX_ROWS,
    )


def titles_of(studies: Sequence[StudyResult]) -> list[str]:
    """Return each study's name or job, with its id where two would read the same."""
    titles = [study.name or study.job for study in studies]
    return [
        title if titles.count(title) == 1 else f"{study.name} {study.id}".strip()
        for title, study in zip(titles, studies, strict=True)
    ]


def _view(study: StudyResult) -> dict[str, Any]:
    axes = explorer.axes(study, study.ranking[: sections.MAX_RANKED])
    plots, levels = sections.parameters(study)
    shares = {objective.name: analysis.importance(study, objective) for objective in study.objectives}
    view: dict[str, Any] = {
        "study": study,
        "started": datetime.fromtimestamp(study.created_at, UTC) if study.created_at else None,
        "statuses": Counter(trial.status for trial in study.trials).most_common(),
        "images": sections.images(study),
        "axes": axes,
        "ranking": sections.ranking(study, axes),
        "curves": sections.leading_curves(study),
        "parameter_plots": plots,
        "parameter_levels": levels,
        "importance": {name: by_parameter for name, by_parameter in shares.items() if by_parameter},
        "trade_offs": sections.trade_offs(study),
        "failures": sections.failures(study),
        "spending": spending_rows(study.race) if study.race else [],
        "example": None,
    }
    if best := study.best:
        trial = best.trials[0]  # the first seed, since the luckiest would flatter the config
        view["example"] = {
            "trial": trial,
            "summary": trial.summary(),
            "images": sections.images(trial),
            "config": flatten(best.config, keep_key_types=True),
            "metrics": {name: best.interval(name) for name in sorted(trial.metrics)},
        }
    return view


def _compared(titles: Sequence[str], studies: Sequence[StudyResult]) -> sections.Curves:
    """Plot each study's best config for every objective that at least two of the studies have."""
    lines = [
        (title, sections.bands_of(best))
        for title, study in zip(titles, studies, strict=True)
        if (best := study.headline)
    ]
    objectives = (objective.name for study in studies for objective in study.objectives)
    return sections.curves(lines, (name for name in objectives if sum(name in bands for _, bands in lines) > 1))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: files(__package__).joinpath(name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(text=cell_text, columns=columns_of, thousands="{:,}".format)
    environment.tests["numeric"] = is_number
    return environment.get_template("page.html")
