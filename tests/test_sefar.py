import pytest
import torch
import torch.nn.functional as F
from support import setup_of

from raytune_reg.methods.base import Batch, cross_entropy
from raytune_reg.methods.sefar import Sefar
from raytune_reg.models.loading import create_classifier
from raytune_reg.settings import ModelSettings


@pytest.mark.parametrize("divergence", ["kl", "mse"])
def test_losses_and_gradients_follow_the_formula(divergence):
    torch.manual_seed(0)
    model = create_classifier(ModelSettings(name="test_resnet", pretrained=False), list("abc"), 0)
    config = Sefar.Settings(sparsity=0.3, temperature=2, weight=5, divergence=divergence)
    method = Sefar(config, setup_of(model, torch.zeros(64)))
    read = []
    method.head.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    features = torch.randn(64, model.feature_width, requires_grad=True)
    logits, labels, weights = model.head[0](features), torch.arange(64) % 3, torch.rand(64)
    batch = Batch(torch.arange(64), logits, features, F.one_hot(labels).float(), weights, cross_entropy)
    method.start_epoch(1)
    actual = sum(method.penalty(batch).values())

    mask = read[0] != 0
    assert mask.float().mean().item() == pytest.approx(0.7, abs=0.02)
    second = F.linear(features * mask, method.head.weight, method.head.bias)
    student, teacher = (logits / 2).softmax(1), (second / 2).softmax(1).detach()
    gap = (teacher * (teacher / student).log()).sum(1) if divergence == "kl" else (teacher - student) ** 2
    expected = (weights * F.cross_entropy(second, labels, reduction="none")).mean() + 5 * gap.mean()
    torch.testing.assert_close(actual, expected)
    leaves = features, method.head.weight, model.head[0].weight
    torch.testing.assert_close(*(torch.autograd.grad(loss, leaves, retain_graph=True) for loss in (actual, expected)))

    method.start_epoch(2)
    method.penalty(batch)
    assert not torch.equal(read[1] != 0, mask)
