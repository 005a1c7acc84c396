"""What a data set holds, and what is wrong with it."""

from dataclasses import dataclass

import pandas as pd

from raytune_reg.data.label_sets import parts_of
from raytune_reg.data.samples import Samples
from raytune_reg.data.splitting import UNUSED
from raytune_reg.data.tables.corrections import as_a_sheet_sees_it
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
    """The smallest, median and largest width and height, or number of characters."""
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
    totals: dict[str, int]
    """By split."""
    noun: str
    with_no_label: int | None
    """In multi-label data, the images that have none of the labels. Otherwise None."""

    def headline(self) -> str:
        totals = ", ".join(f"{count:,} {split}" for split, count in self.totals.items())
        corrected = f"; {self.corrections}" if self.corrections else ""
        kind = "classes" if self.with_no_label is None else "labels, of which each row may have several"
        none = f", {self.with_no_label:,} of them with no label" if self.with_no_label else ""
        classes = f"{len(self.counts):,} {kind} ({some_of(list(self.counts.index), 3)})"
        return f"Data: {classes}; {totals} {self.noun}{none}{corrected}"

    def warnings(self) -> list[str]:
        """The short form: a line for each kind of trouble."""
        skipped = f"Skipped {len(self.skipped):,} (no {self.noun[:-1]}, or no label)"
        lines = {
            f"These count as different classes: {some_of(self.lookalikes, 6)}": self.lookalikes,
            f"{skipped}: {some_of(self.skipped, 3)}": self.skipped,
            f"Sets of duplicates with different labels: {len(self.conflicts):,}": self.conflicts,
            f"Sets of duplicates across your splits, which flatter the scores: {len(self.leaks):,}": self.leaks,
        }
        return [line for line, cases in lines.items() if cases]

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} {'×'.join(map('{:.0f}'.format, row))}" for name, row in self.sizes.iterrows())
        sizes += " characters" * ("characters" in self.sizes)
        sections = {
            f"Skipped (no {self.noun[:-1]}, or no label)": self.skipped,
            "Classes with nearly the same name": list(map(repr, self.lookalikes)),
            "Duplicates with different labels": list(map(_describe_set, self.conflicts)),
            "Duplicates across splits": list(map(_describe_set, self.leaks)),
        }
        lines = [self.headline(), "", self.counts.to_string(max_rows=_MOST_CLASSES, min_rows=_MOST_CLASSES), ""]
        lines += [f"Sizes: {sizes}", f"{self.noun.capitalize()} that repeat another: {self.duplicates:,}"]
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
    each = table.assign(label=table["label"].map(parts_of)).explode("label") if samples.multi_label else table
    counts = each.value_counts(["label", "split"]).unstack(fill_value=0)
    counts = counts.reindex(index=samples.classes, columns=_SPLITS, fill_value=0).rename_axis(index=None, columns=None)
    readable, broken = table[table["error"].isna()], table[table["error"].notna()]
    sides = readable["text"].str.len().to_frame("characters") if samples.is_text else readable[["width", "height"]]
    sizes = sides.quantile([0, 0.5, 1]).set_axis(["smallest", "median", "largest"])
    repeated = readable[readable.duplicated("duplicate_set", keep=False)]

    def sets_that_differ_in(column: str) -> list[dict[str, str]]:
        mixed = repeated[repeated.groupby("duplicate_set")[column].transform("nunique") > 1]
        shown = mixed["path"] + (" " + mixed["text"].str[:40].map(repr) if samples.is_text and len(mixed) else "")
        return [dict(zip(shown[rows.index], rows[column], strict=True)) for _, rows in mixed.groupby("duplicate_set")]

    unreadable = dict(zip(broken["path"], broken["error"], strict=True))
    repeats = int(repeated.duplicated("duplicate_set").sum())
    conflicts, leaks = map(sets_that_differ_in, ["label", "split"])
    names = pd.Series(samples.classes)
    lookalikes = list(names[names.map(as_a_sheet_sees_it).duplicated(keep=False)])
    changes = f"your corrections changed {samples.relabelled:,} and dropped {samples.dropped:,}"
    corrections = changes if samples.relabelled or samples.dropped else None
    totals = {split: samples.count(split) for split in _SPLITS}
    with_no_label = int((table["label"] == "").sum()) if samples.multi_label else None
    found = unreadable, repeats, conflicts, leaks, lookalikes, corrections
    return Inspection(counts, sizes, samples.skipped, *found, totals, samples.noun, with_no_label)


def _describe_set(values: dict[str, str]) -> str:
    return ", ".join(f"{path} ({value})" for path, value in list(values.items())[:4]) + ", …" * (len(values) > 4)
