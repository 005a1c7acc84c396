"""Summarizes the scores of seeds or episodes as means, and as paired differences from the first space."""

import math

import pandas as pd
from scipy import stats

_ENOUGH_TIES = 6
"""How many equal values show that there is no spread. Six of one sign are the fewest that pass a sign test at 5%."""


def summarize(cells: pd.DataFrame, spaces: list[str], noises: list[str], metric: str = "accuracy") -> pd.DataFrame:
    """Return a row for each noise setting and space, from a row for each run."""
    rows = []
    for noise in dict.fromkeys(noises):
        scored = cells[(cells["noise"] == noise) & cells[f"test_{metric}"].notna()].set_index("seed")
        for space in dict.fromkeys(spaces):
            runs = scored[scored["space"] == space]
            scores, seconds = (runs[column].astype(float) for column in (f"test_{metric}", "trial_seconds"))
            reference = None if space == spaces[0] else scored[f"test_{metric}"][scored["space"] == spaces[0]]
            own = {"seeds": len(runs), "mean": scores.mean(), "std": scores.std(), "seconds": seconds.mean()}
            rows.append({"space": space, "noise": noise, **own, **paired(scores, reference, "seeds")})
    return pd.DataFrame(rows)


def paired(scores: pd.Series, reference: pd.Series | None, unit: str) -> dict[str, float | str]:
    """Return the mean difference from the reference, its 95% interval and a verdict.

    Scores with the same index share their images and noise, so pairing them removes the variance from both.
    """
    differences = scores[:0] if reference is None else (scores - reference).dropna()
    mean, half_width = differences.mean(), margin(differences)
    if reference is None:
        verdict = "reference"
    elif math.isnan(half_width) and (len(differences) < 2 or differences.any()):
        verdict = f"too few {unit}"
    elif abs(mean) > half_width:
        verdict = "better" if mean > 0 else "worse"
    else:
        verdict = "no clear difference"
    return {"difference": mean, "low": mean - half_width, "high": mean + half_width, "verdict": verdict}


def margin(values: pd.Series) -> float:
    """Return half the width of Student's 95% interval for the mean, or NaN if the values cannot give one."""
    # Scores on a small test split take few values, so a few of them are often equal by chance.
    if len(values) < 2 or (len(values) < _ENOUGH_TIES and values.std() < 1e-6):
        return math.nan
    return stats.t.ppf(0.975, len(values) - 1) * values.sem()
