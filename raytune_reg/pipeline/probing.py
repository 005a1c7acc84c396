"""The probe: which labels to believe, from frozen features alone."""

import copy
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from raytune_reg.audit.label_noise import Beliefs, discounted, infer_true_classes, more_wary
from raytune_reg.audit.multi_label_noise import FlagBeliefs, infer_wrong_flags
from raytune_reg.audit.probe import KernelRidge, fit_head
from raytune_reg.data.images.decoding import Decoded
from raytune_reg.features.embedding import Embedding
from raytune_reg.methods.base import Probe
from raytune_reg.models.classifier import Classifier
from raytune_reg.models.stages import HEAD, anchored_weights
from raytune_reg.tasks import choices
from raytune_reg.training.batches import TrainingImages
from raytune_reg.training.trainer import TrialData

_CLEANER_TARGETS = 3
"""How much less penalty the second fit needs, since its targets are less noisy."""
_HEAD_PENALTY = 0.05
_SMALL_STEP = 2e-6
_RESNET_SENSITIVITY = 17_000
"""Of resnet18.tv_in1k: the relative change in its features, for each unit of learning rate."""
_LEAST_TO_TELL = 40
_CLEARLY_ABOVE_CHANCE = 0.6


def fit_kernel(embedding: Embedding, targets: Tensor) -> tuple[float, float, KernelRidge]:
    """With the middle stages or without, whichever predicts left-out labels better: its error and penalty too."""
    choices = [[embedding.features], *([[*embedding.earlier, embedding.features]] if embedding.earlier else [])]
    return min(((*ridge.best_penalty(targets), ridge) for ridge in map(KernelRidge, choices)), key=lambda fit: fit[0])


def probe_labels(embedding: Embedding, labels: Tensor, classes: int) -> Beliefs | FlagBeliefs:
    """Fits the given labels, and then what it came to believe. Each image is scored with its own target left out."""
    targets = (labels if labels.ndim > 1 else F.one_hot(labels, classes)).float()
    _, penalty, ridge = fit_kernel(embedding, targets)
    scores = ridge.leave_one_out(targets, penalty)
    if labels.ndim > 1:
        return infer_wrong_flags(scores, labels)
    first = infer_true_classes(scores, labels)
    again = ridge.leave_one_out(first.posterior, penalty / _CLEANER_TARGETS)
    # A label reaches its own second score through its neighbours' posteriors, so that fit would miss noise.
    both = scores / (scores.std() + 1e-12) + again / (again.std() + 1e-12)
    return more_wary(infer_true_classes(both, labels, discounted(first.transition)))


def start_from_probe(
    model: Classifier, data: TrialData, features: Tensor, posterior: Tensor, device: str
) -> tuple[Classifier, TrialData]:
    """What a trial with `probe_start` begins with."""
    model, scale = with_fitted_head(model, features, posterior), 1.0
    if isinstance(data.train, Decoded):
        ids = torch.linspace(0, len(posterior) - 1, 16).long()
        images = TrainingImages(data.train, model.image_size, torch.device(device)).plain(ids)
        scale = lr_scale(model, images, posterior[ids])
    return model, replace(data, probe=Probe(posterior.numpy(), scale))


def with_fitted_head(model: Classifier, features: Tensor, posterior: Tensor) -> Classifier:
    fitted, (weight, bias) = copy.deepcopy(model), fit_head(features, posterior, _HEAD_PENALTY, model.multi_label)
    for layer in fitted.head:
        layer.weight.data = weight.reshape(layer.weight.shape).clone()
        if layer.bias is not None:
            layer.bias.data = bias.clone()
    return fitted


def lr_scale(model: Classifier, images: Tensor, targets: Tensor) -> float:
    """What to multiply ResNet-18's rate by, so that one step of Adam moves this backbone's features as far."""
    model = copy.deepcopy(model).to(images.device).eval()
    weights = [weight for weight, _, stage in anchored_weights(model) if stage != HEAD]
    logits, before = model(images)
    loss = choices.for_task(choices.cross_entropy, model.multi_label)(logits, targets.to(logits)).mean()
    gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    with torch.no_grad():
        torch._foreach_add_(weights, torch._foreach_sign(gradients), alpha=-_SMALL_STEP)  # Adam's first step
        moved = (model(images).features - before).norm() / (before - before.mean(0)).norm() / _SMALL_STEP
    return (_RESNET_SENSITIVITY / moved).nan_to_num(1.0).clamp(1 / 30, 30).item()


def tells_apart(one: Tensor, other: Tensor) -> bool:
    """Whether a probe can say which of two sets of features an image is from. With too few to know, it can."""
    sides = torch.cat([torch.zeros(len(one)), torch.ones(len(other))])
    guesses = KernelRidge([torch.cat([one, other])]).leave_one_out(sides[:, None], penalty=1.0)[:, 0] > 0.5
    return len(sides) < _LEAST_TO_TELL or (guesses == sides).float().mean().item() > _CLEARLY_ABOVE_CHANCE
