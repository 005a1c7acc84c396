"""Summarizes a data set and finds its problems."""

from dataclasses import dataclass

import pandas as pd

from raytune_reg.data.label_sets import parse_set
from raytune_reg.data.samples import Samples
from raytune_reg.data.splitting import UNUSED
from raytune_reg.data.tables.corrections import spreadsheet_key
from raytune_reg.errors import some_of

_SPLITS = ["train", "val", "test"]
_MAX_EXAMPLES = 10
_MAX_CLASSES_SHOWN = 120


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`. Duplicates include both exact copies and near duplicates."""

    counts: pd.DataFrame
    """The number of samples, with a row for each class and a column for each split."""
    sizes: pd.DataFrame
    """The smallest, median and largest width and height or, for texts, number of characters."""
    skipped: list[str]
    unreadable: dict[str, str]
    """Why each unreadable file could not be read, by path."""
    duplicates: int
    """The number of samples that duplicate another one."""
    conflicts: list[dict[str, str]]
    """The sets of duplicates that have different labels. Each maps paths to labels."""
    leaks: list[dict[str, str]]
    """The sets of duplicates that are in different splits. Each maps paths to splits."""
    lookalikes: list[str]
    """Classes whose names differ only in letter case, spaces or the way a number is written."""
    corrections: str | None
    totals: dict[str, int]
    """The number of samples in each split."""
    noun: str
    with_no_label: int | None
    """In multi-label data, the number of samples that have none of the labels. Otherwise None."""

    def headline(self) -> str:
        """Return one line with the classes and the size of each split."""
        totals = ", ".join(f"{count:,} {split}" for split, count in self.totals.items())
        corrected = f"; {self.corrections}" if self.corrections else ""
        kind = "classes" if self.with_no_label is None else "labels, of which each row may have several"
        none = f", {self.with_no_label:,} of them with no label" if self.with_no_label else ""
        classes = f"{len(self.counts):,} {kind} ({some_of(list(self.counts.index), 3)})"
        return f"Data: {classes}; {totals} {self.noun}{none}{corrected}"

    def warnings(self) -> list[str]:
        """Return one line for each kind of problem that was found."""
        lines = {
            f"These count as different classes: {some_of(self.lookalikes, 6)}": self.lookalikes,
            f"Skipped {len(self.skipped):,} ({self._why_skipped}): {some_of(self.skipped, 3)}": self.skipped,
            f"Sets of duplicates with different labels: {len(self.conflicts):,}": self.conflicts,
            f"Sets of duplicates across your splits, which inflate the scores: {len(self.leaks):,}": self.leaks,
        }
        return [line for line, cases in lines.items() if cases]

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} {'×'.join(map('{:.0f}'.format, row))}" for name, row in self.sizes.iterrows())
        if "characters" in self.sizes:
            sizes += " characters"
        sections = {
            f"Skipped ({self._why_skipped})": self.skipped,
            "Classes with nearly the same name": list(map(repr, self.lookalikes)),
            "Duplicates with different labels": list(map(_describe_set, self.conflicts)),
            "Duplicates across splits": list(map(_describe_set, self.leaks)),
        }
        lines = [
            self.headline(),
            "",
            self.counts.to_string(max_rows=_MAX_CLASSES_SHOWN, min_rows=_MAX_CLASSES_SHOWN),
            "",
        ]
        lines += [f"Sizes: {sizes}", f"{self.noun.capitalize()} that duplicate another: {self.duplicates:,}"]
        for title, cases in sections.items():
            lines += [f"{title}: {len(cases):,}", *(f"  {case}" for case in cases[:_MAX_EXAMPLES])]
            if len(cases) > _MAX_EXAMPLES:
                lines.append(f"  and {len(cases) - _MAX_EXAMPLES:,} more")
        lines += [
            f"Unreadable: {len(self.unreadable):,}",
            *(f"  {path}: {why}" for path, why in self.unreadable.items()),
        ]
        return "\n".join(lines)

    @property
    def _why_skipped(self) -> str:
        return "no text, or no label" if self.noun == "texts" else "not an image, or no label"


def inspect_samples(samples: Samples) -> Inspection:
    table = samples.table.to_pandas()
    table = table[table["split"] != UNUSED]
    by_class = table.assign(label=table["label"].map(parse_set)).explode("label") if samples.multi_label else table
    counts = by_class.value_counts(["label", "split"]).unstack(fill_value=0)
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
    lookalikes = list(names[names.map(spreadsheet_key).duplicated(keep=False)])
    changes = f"your corrections changed {samples.relabelled:,} and dropped {samples.dropped:,}"
    corrections = changes if samples.relabelled or samples.dropped else None
    totals = {split: samples.count(split) for split in _SPLITS}
    with_no_label = int((table["label"] == "").sum()) if samples.multi_label else None
    found = unreadable, repeats, conflicts, leaks, lookalikes, corrections
    return Inspection(counts, sizes, samples.skipped, *found, totals, samples.noun, with_no_label)


def _describe_set(values: dict[str, str]) -> str:
    shown = ", ".join(f"{path} ({value})" for path, value in list(values.items())[:4])
    return f"{shown}, …" if len(values) > 4 else shown
