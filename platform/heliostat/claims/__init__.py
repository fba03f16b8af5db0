"""A method's claims as executable checks. A claim names the studies that it needs, and judges their results."""

from heliostat.claims.datasets import Dataset
from heliostat.claims.declaring import Arm, Claim, claim
from heliostat.claims.findings import Finding, every_run, exact

__all__ = ["Arm", "Claim", "Dataset", "Finding", "claim", "every_run", "exact"]
