"""Replays searches on recorded tables, many times over, and plots test accuracy against the epochs spent.

    python scripts/replay/replay.py eurosat.npz:0.39 cifar10n.npz --plot-to replay.png

Each replay draws a val split from the held-out images, flips the given share of its labels, and keeps the other images
as the test split. Every policy sees the same draws. Budgets are multiples of the epochs that stock ASHA spends.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from draws import draw_split
from matplotlib.figure import Figure
from policies import Grid, Replay
from table import Table

BUDGETS = (0.5, 1.0, 2.0)


def replay_table(table: Table, noise: float, draws: int, val_size: int, ablate: bool) -> pd.DataFrame:
    grid, rows, estimates = Grid(table), [], []
    replays = [Replay(table, grid, draw_split(table, seed, val_size, noise)) for seed in range(draws)]
    stock = [replay.stock() for replay in replays]
    stock_epochs = np.mean([outcome.epochs for outcome in stock])
    for replay, theirs in zip(replays, stock, strict=True):
        limits = {"default config": replay.default, "best config": replay.best_config, "best epoch": replay.best_epoch}
        outcomes = {name: (accuracy(), np.nan) for name, accuracy in limits.items()}
        outcomes |= {"stock ASHA": theirs, "20 trials": replay.ours()}
        accuracy, (value, (low, high), _) = outcomes["20 trials"].test_accuracy, replay.estimate()
        estimates.append((value - accuracy, abs(value - accuracy), low <= accuracy <= high, (high - low) / 2))
        outcomes |= {f"budget {share:g}×": replay.ours(share * stock_epochs) for share in BUDGETS}
        if ablate:
            outcomes["20 trials, by the labels"] = replay.ours(select_by="labels")
        if ablate and table.averaged_logits.size:
            outcomes["20 trials, averaged weights"] = Replay(table, grid, replay.draw, averaged=True).ours()
        rows += [(policy, 100 * accuracy, epochs) for policy, (accuracy, epochs) in outcomes.items()]
    checks = 100 * pd.DataFrame(estimates, columns=["bias", "error", "covered", "half width"]).mean()
    print(f"The estimate of the winner's accuracy after 20 trials: {checks.round(1).to_dict()}")
    by_policy = pd.DataFrame(rows, columns=["policy", "accuracy", "epochs"]).groupby("policy", sort=False)
    means = by_policy.mean().assign(standard_error=by_policy["accuracy"].sem())
    gains = means["accuracy"] - means["accuracy"]["default config"]
    return means.assign(**{f"% of gap to {best}": 100 * gains / gains[best] for best in ("best config", "best epoch")})


def plot(results: dict[str, pd.DataFrame], file: Path) -> None:
    figure = Figure((4 * len(results), 3.2), layout="constrained")
    for axes, (name, means) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        budgets = means.filter(like="budget", axis=0)
        axes.errorbar(budgets["epochs"], budgets["accuracy"], 2 * budgets["standard_error"], label="with a budget")
        for policy, marker in ("20 trials", "o"), ("stock ASHA", "s"):
            accuracy, epochs, error = means.loc[policy, ["accuracy", "epochs", "standard_error"]]
            axes.errorbar(epochs, accuracy, 2 * error, fmt=marker, label=policy)
        for policy, style in ("best epoch", "-."), ("best config", "--"), ("default config", ":"):
            axes.axhline(means["accuracy"][policy], color="grey", linestyle=style, label=policy)
        axes.set(title=name, xlabel="epochs computed", ylabel="test accuracy (%)", xlim=(0, None))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(file, dpi=100)


def main(
    tables: list[str], draws: int = 200, val_size: int = 200, ablate: bool = False, plot_to: Path | None = None
) -> None:
    results = {}
    for typed in tables:
        file, _, noise = typed.partition(":")
        results[Path(file).stem] = means = replay_table(
            Table.load(Path(file)), float(noise or 0), draws, val_size, ablate
        )
        print(f"{Path(file).stem}\n{means.round(2).to_string()}\n", flush=True)
    if plot_to:
        plot(results, plot_to)


if __name__ == "__main__":
    typer.run(main)
