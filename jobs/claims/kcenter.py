"""Claims on k-center coresets. A ratio is a radius over that of Gonzalez on all the rows, and k is the root of n."""

from functools import partial

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult

PLACES = Dataset(
    "geonames_cities/cities500.csv.gz",
    how="Save the latitude and longitude of GeoNames' cities500 extract (geonames.org, CC BY 4.0) as gzipped CSV.",
)
RIVALS = {"baselines": ["gonzalez", "sampling", "uniform", "grid"]}
ZIPF = Arm(values=RIVALS, seeds=5)
CITIES = Arm(values={**RIVALS, "data": PLACES}, seeds=5)
MANY_CITIES = Arm(values={"data": PLACES, "k": 2000, "baselines": ["gonzalez"]}, seeds=5, max_concurrent=1)
SPHERE = Arm(values={"generated": {"shape": "sphere", "rows": 20_000, "dimensions": 128}}, seeds=3)

ON_ZIPF = "50,000 rows of 32 numbers in 200 Zipf clusters, k = 223, 5 seeds"


def ratios(study: StudyResult, method: str = "") -> np.ndarray:
    return study.values(f"{method}/radius".lstrip("/")) / study.values("gonzalez/radius")


def span(values: np.ndarray) -> str:
    return f"{values.min():.3g} to {values.max():.3g}"


def coresets_are_close(study: StudyResult) -> Finding:
    hashing, sampling = ratios(study), ratios(study, "sampling")
    note = f"hashing {span(hashing)}; sampling {span(sampling)}; unshifted grid {span(ratios(study, 'grid'))}"
    return Finding.below(max(np.median(hashing), np.median(sampling)), 1.3, note=note)


def uniform_is_not(study: StudyResult) -> Finding:
    return Finding.above(np.median(ratios(study, "uniform")), 3, note=span(ratios(study, "uniform")))


CLOSE = "Both coresets stay within 1.3 times Gonzalez's radius (larger median ratio)"
FAR = "A uniform sample of a coreset's size has 3 times Gonzalez's radius (median ratio)"
RECALLED = "about 1.3 (recalled)"

on_zipf = partial(claim, setting=ON_ZIPF, arms={"study": ZIPF})
on_cities = partial(claim, setting="234,908 places, k = 484, 5 seeds", arms={"study": CITIES})
on_many_cities = partial(claim, setting="234,908 places, k = 2,000, 5 seeds", arms={"study": MANY_CITIES})


@on_zipf(CLOSE, source="paper", gated=True, published=RECALLED)
def close_on_clusters(study: StudyResult) -> Finding:
    return coresets_are_close(study)


@on_zipf(FAR, gated=True)
def uniform_misses_small_clusters(study: StudyResult) -> Finding:
    return uniform_is_not(study)


@on_cities(CLOSE, source="paper", gated=True, published=RECALLED)
def close_on_cities(study: StudyResult) -> Finding:
    return coresets_are_close(study)


@on_cities(FAR, gated=True)
def uniform_misses_islands(study: StudyResult) -> Finding:
    return uniform_is_not(study)


@on_many_cities(
    "Hashing is 4 times faster than Gonzalez, with the same kernel (median, in CPU time)",
    source="paper",
    gated=True,
    published="up to 4",
)
def four_times_faster(study: StudyResult) -> Finding:
    theirs = study.values("gonzalez/seconds")
    speedups = theirs / study.values("seconds")
    return Finding.above(np.median(speedups), 4, note=f"{span(speedups)}; Gonzalez takes {np.median(theirs):.2f} s")


@on_many_cities("Hashing's radius is within 1.3 times Gonzalez's (worst ratio)", gated=True)
def at_a_similar_radius(study: StudyResult) -> Finding:
    note = f"Gonzalez {study.values('gonzalez/radius')[0]:.1f} km; certificates {span(study.values('certificate'))}"
    return Finding.below(ratios(study).max(), 1.3, note=note)


@claim(
    "Hashing beats a uniform sample by 5% where there is no structure (median ratio of their radii)",
    setting="20,000 rows on the sphere in 128 dimensions, k = 141, 3 seeds",
    arms={"study": SPHERE},
)
def pays_without_structure(study: StudyResult) -> Finding:
    speedups = study.values("gonzalez/seconds") / study.values("seconds")
    note = f"uniform is {span(ratios(study, 'uniform'))} times Gonzalez; hashing's speed-up is {span(speedups)}"
    return Finding.below(np.median(ratios(study) / ratios(study, "uniform")), 0.95, note=note)
