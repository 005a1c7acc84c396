"""What labels and logits mean, for one label or several: the loss, metrics, validation scores and calibration."""

from raytune_reg.tasks.multi_label import MULTI_LABEL
from raytune_reg.tasks.single_label import SINGLE_LABEL
from raytune_reg.tasks.task import Task

__all__ = ["MULTI_LABEL", "SINGLE_LABEL", "Task", "task_for"]


def task_for(*, multi_label: bool) -> Task:
    return MULTI_LABEL if multi_label else SINGLE_LABEL
