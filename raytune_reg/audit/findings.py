"""What an audit concludes about each label, whatever the task."""

from dataclasses import dataclass, replace

from torch import Tensor

SUSPECT_ABOVE = 0.25
"""A label is flagged above this probability of being wrong. It is low, since a missed error costs the most."""


@dataclass(frozen=True)
class LabelAudit:
    labels: Tensor
    """The labels as they were given."""
    posterior: Tensor
    """[images, classes]: the probability of each true class, given the image and its label."""
    from_image: Tensor
    """The same, given the image alone."""
    error_probabilities: Tensor
    """The probability that each image's label is wrong."""
    alternatives: Tensor
    """Each image's likeliest label other than the given one."""
    transition: Tensor | None
    """[true class, given label]: how labels go wrong. None for multi-label data."""
    noise_margin: float
    """How far the share of wrong labels may be from `noise_rate`. Classes that overlap widen it."""
    labels_look_random: bool
    """Whether the images predict their labels no better than chance."""

    @property
    def noise_rate(self) -> float:
        """The estimated share of labels that are wrong."""
        return self.error_probabilities.mean().item()

    @property
    def noise_interval(self) -> tuple[float, float]:
        if self.labels_look_random:
            return 0.0, 1.0
        return max(0.0, self.noise_rate - self.noise_margin), min(1.0, self.noise_rate + self.noise_margin)

    @property
    def knows_the_rate(self) -> bool:
        return self.noise_interval != (0, 1)

    def rows(self, rows: slice) -> "LabelAudit":
        names = "labels", "posterior", "from_image", "error_probabilities", "alternatives"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @property
    def suspects(self) -> Tensor:
        return self.error_probabilities > SUSPECT_ABOVE
