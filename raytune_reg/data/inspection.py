"""What a data set holds, and what is wrong with it."""

from dataclasses import dataclass

import pandas as pd

from raytune_reg.data.corrections import as_a_sheet_sees_it
from raytune_reg.data.samples import Samples
from raytune_reg.data.splitting import UNUSED
from raytune_reg.errors import some_of

_SPLITS = ["train", "val", "test"]
_MOST_EXAMPLES = 10
_MOST_CLASSES = 120


@dataclass(frozen=True)
class Inspection:
    """What `inspect` returns. Duplicates are exact or near."""

    counts: pd.DataFrame
    """A row for each class, and a column for each split."""
    sizes: pd.DataFrame
    """The smallest, median and largest width and height."""
    skipped: list[str]
    unreadable: dict[str, str]
    """The cause, by path."""
    duplicates: int
    """Images that repeat another."""
    conflicts: list[dict[str, str]]
    """Sets of duplicates with different labels: each one's label by its path."""
    leaks: list[dict[str, str]]
    """Sets of duplicates in different splits: each one's split by its path."""
    lookalikes: list[str]
    """Classes whose names differ only in letter case, spaces or the way a number is written."""
    corrections: str | None

    def headline(self) -> str:
        totals = ", ".join(f"{self.counts[split].sum():,} {split}" for split in _SPLITS)
        corrected = f"; {self.corrections}" if self.corrections else ""
        return f"Data: {len(self.counts):,} classes ({some_of(list(self.counts.index), 3)}); {totals} images{corrected}"

    def warnings(self) -> list[str]:
        """The short form: a line for each kind of trouble."""
        lines = {
            f"These count as different classes: {some_of(self.lookalikes, 6)}": self.lookalikes,
            f"Skipped {len(self.skipped):,} (no image, or no label): {some_of(self.skipped, 3)}": self.skipped,
            f"Sets of duplicates with different labels: {len(self.conflicts):,}": self.conflicts,
            f"Sets of duplicates across your splits, which flatter the scores: {len(self.leaks):,}": self.leaks,
        }
        return [line for line, cases in lines.items() if cases]

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} {row['width']:.0f}×{row['height']:.0f}" for name, row in self.sizes.iterrows())
        sections = {
            "Skipped (no image, or no label)": self.skipped,
            "Classes with nearly the same name": list(map(repr, self.lookalikes)),
            "Duplicates with different labels": list(map(_describe_set, self.conflicts)),
            "Duplicates across splits": list(map(_describe_set, self.leaks)),
        }
        lines = [self.headline(), "", self.counts.to_string(max_rows=_MOST_CLASSES, min_rows=_MOST_CLASSES), ""]
        lines += [f"Sizes: {sizes}", f"Images that repeat another: {self.duplicates:,}"]
        for title, cases in sections.items():
            lines += [f"{title}: {len(cases):,}", *(f"  {case}" for case in cases[:_MOST_EXAMPLES])]
            lines += [f"  and {len(cases) - _MOST_EXAMPLES:,} more"] * (len(cases) > _MOST_EXAMPLES)
        lines += [
            f"Unreadable: {len(self.unreadable):,}",
            *(f"  {path}: {why}" for path, why in self.unreadable.items()),
        ]
        return "\n".join(lines)


def inspect_samples(samples: Samples) -> Inspection:
    table = samples.table.to_pandas()
    table = table[table["split"] != UNUSED]
    counts = table.value_counts(["label", "split"]).unstack(fill_value=0)
    counts = counts.reindex(index=samples.classes, columns=_SPLITS, fill_value=0).rename_axis(index=None, columns=None)
    readable, broken = table[table["error"].isna()], table[table["error"].notna()]
    sizes = readable[["width", "height"]].quantile([0, 0.5, 1]).set_axis(["smallest", "median", "largest"])
    twins = readable[readable.duplicated("twins", keep=False)]

    def sets_that_differ_in(column: str) -> list[dict[str, str]]:
        mixed = twins[twins.groupby("twins")[column].transform("nunique") > 1]
        return [dict(zip(rows["path"], rows[column], strict=True)) for _, rows in mixed.groupby("twins")]

    unreadable = dict(zip(broken["path"], broken["error"], strict=True))
    repeats = int(twins.duplicated("twins").sum())
    conflicts, leaks = map(sets_that_differ_in, ["label", "split"])
    names = pd.Series(samples.classes)
    lookalikes = list(names[names.map(as_a_sheet_sees_it).duplicated(keep=False)])
    changes = f"your corrections changed {samples.relabelled:,} and dropped {samples.dropped:,}"
    corrections = changes if samples.relabelled or samples.dropped else None
    return Inspection(counts, sizes, samples.skipped, unreadable, repeats, conflicts, leaks, lookalikes, corrections)


def _describe_set(values: dict[str, str]) -> str:
    return ", ".join(f"{path} ({value})" for path, value in list(values.items())[:4]) + ", …" * (len(values) > 4)
