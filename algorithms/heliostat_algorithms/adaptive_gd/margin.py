"""The best margin of a hyperplane through the origin: the distance from the origin to the hull of the z_i."""

from dataclasses import dataclass

import numpy as np

from heliostat_base.errors import UsageError

SOLVER_WORK = 2e10  # rows × features × the smaller: some tens of seconds
NO_MARGIN = 1e-12  # rounding error, for rows of length 1


@dataclass(frozen=True)
class Margin:
    """Bounds lower ≤ γ ≤ upper that hold whatever the solver's accuracy: each end is computed from a witness."""

    lower: float  # that of `direction`, and negative if that makes a mistake
    upper: float  # the length of a mean of the `support` rows
    direction: np.ndarray
    support: np.ndarray  # weightiest first

    def refuse_if_none(self) -> None:
        if self.lower <= 0 and self.upper < NO_MARGIN:
            listed = ", ".join(str(row + 1) for row in self.support[:10])
            if len(self.support) > 10:
                listed += ", …"
            raise UsageError(
                f"The classes are not linearly separable: no margin is above {NO_MARGIN:g}. These {len(self.support)} "
                f"data rows already overlap: {listed}. Check their labels, add features, or pass "
                "require_separable=false to descend all the same."
            )


def solve_margin(signed: np.ndarray) -> Margin:
    """Bound the margin. Non-negative least squares on Zᵀa = 0 and Σa = 1 gives the hull's nearest point, scaled."""
    from scipy.optimize import nnls

    system = np.vstack([signed.T, np.ones(len(signed))])
    shares, _ = nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=30 * sum(system.shape))
    support = np.argsort(-shares)[: np.count_nonzero(shares > NO_MARGIN)]
    upper = float(np.linalg.norm(shares @ signed / shares.sum()))
    # The nearest point itself is the best direction, but its error grows as 1/γ². The support rows fix it better.
    direction = np.linalg.lstsq(signed[support], np.ones(len(support)))[0]
    direction /= np.linalg.norm(direction) or 1.0
    return Margin(float((signed @ direction).min()), upper, direction, support)
