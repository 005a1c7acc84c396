"""From a score for each seed to means, and paired differences from the first space."""

import math

import pandas as pd
from scipy import stats


def summarize(cells: pd.DataFrame, spaces: list[str], noises: list[str]) -> pd.DataFrame:
    rows = []
    for noise in dict.fromkeys(noises):
        scored = cells[(cells["noise"] == noise) & cells["test_accuracy"].notna()].set_index("seed")
        reference = scored["test_accuracy"][scored["space"] == spaces[0]]
        for space in dict.fromkeys(spaces):
            runs = scored[scored["space"] == space]
            accuracy = runs["test_accuracy"].astype(float)
            # Runs with the same seed share their splits and noise, so their difference is free of both.
            differences = (accuracy - reference).dropna() if space != spaces[0] else accuracy[:0]
            low, high = _interval(differences)
            rows.append(
                {
                    "space": space,
                    "noise": noise,
                    "seeds": len(runs),
                    "mean": accuracy.mean(),
                    "std": accuracy.std(),
                    "seconds": runs["trial_seconds"].astype(float).mean(),
                    "difference": differences.mean(),
                    "low": low,
                    "high": high,
                    "verdict": "reference" if space == spaces[0] else _verdict(low, high),
                }
            )
    return pd.DataFrame(rows)


def _interval(differences: pd.Series) -> tuple[float, float]:
    """Student's 95% interval for the mean."""
    if len(differences) < 2:
        return math.nan, math.nan
    reach = stats.t.ppf(0.975, len(differences) - 1) * differences.sem()
    return differences.mean() - reach, differences.mean() + reach


def _verdict(low: float, high: float) -> str:
    if math.isnan(low):
        return "too few seeds"
    return "better" if low > 0 else "worse" if high < 0 else "no clear difference"
