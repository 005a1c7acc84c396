"""What an audit concludes about each label, whatever the task."""

from dataclasses import dataclass

from torch import Tensor

SUSPECT_ABOVE = 0.25
"""A label is flagged above this probability of being wrong. It is low, since a missed error costs the most."""


@dataclass(frozen=True)
class LabelAudit:
    labels: Tensor
    """The labels as they were given."""
    posterior: Tensor
    """[images, classes]: the probability of each true class, given the image and its label.

    For multi-label data it repeats the given labels.
    """
    error_probabilities: Tensor
    """The probability that each image's label is wrong."""
    alternatives: Tensor
    """Each image's likeliest label other than the given one."""
    transition: Tensor | None
    """[true class, given label]: how labels go wrong. None for multi-label data."""
    noise_rate: float = 0.0
    """The estimated share of labels that are wrong."""
    noise_interval: tuple[float, float] = (0.0, 0.0)
    labels_look_random: bool = False

    @property
    def suspects(self) -> Tensor:
        return self.error_probabilities > SUSPECT_ABOVE
