"""From a score for each seed or episode to means, and paired differences from the first space."""

import math

import pandas as pd
from scipy import stats


def summarize(cells: pd.DataFrame, spaces: list[str], noises: list[str], metric: str = "accuracy") -> pd.DataFrame:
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
    """Scores with the same index share their images and noise, so their difference is free of both."""
    differences = scores[:0] if reference is None else (scores - reference).dropna()
    mean, reach = differences.mean(), margin(differences)
    verdict = "better" if mean > reach else "worse" if mean < -reach else "no clear difference"
    verdict = "reference" if reference is None else f"too few {unit}" if math.isnan(reach) else verdict
    return {"difference": mean, "low": mean - reach, "high": mean + reach, "verdict": verdict}


def margin(values: pd.Series) -> float:
    """Half of Student's 95% interval for the mean."""
    return stats.t.ppf(0.975, len(values) - 1) * values.sem() if len(values) > 1 else math.nan
