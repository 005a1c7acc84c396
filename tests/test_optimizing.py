"""The optimizer's step, and the running average of the weights."""

import pytest
import torch
from support import make_trainer, run_epochs, tiny

from raytune_reg.settings import TrainSettings
from raytune_reg.training.optimizers import create_optimizer


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_channels_last_weights_take_the_same_steps(optimizer):
    def trained(layout):
        generator = torch.Generator().manual_seed(0)
        weight = torch.nn.Parameter(torch.randn(6, 4, 3, 2, generator=generator).to(memory_format=layout))
        stepper = create_optimizer([weight], TrainSettings(optimizer=optimizer, lr=0.1), graphed=False)
        for _ in range(3):
            (weight * torch.randn(6, 4, 3, 2, generator=generator)).sum().backward()
            stepper.step()
            stepper.zero_grad()
        return weight, stepper.state[weight]

    torch.testing.assert_close(trained(torch.channels_last), trained(torch.contiguous_format))


def test_the_average_weighs_each_step_by_a_power_of_its_number_and_leaves_training_alone(data):
    plain, averaged = (make_trainer(tiny(data, average_weights=on)) for on in (False, True))
    steps = [plain.model.net.fc.weight.detach().clone() for epoch in (1, 2) for _ in plain.train_epoch(epoch)]
    run_epochs(averaged, [1, 2])
    shares = torch.tensor([step * (step + 1) * (step + 2) * (step + 3.0) for step in range(1, len(steps) + 1)])
    expected = torch.einsum("s,sij->ij", shares / shares.sum(), torch.stack(steps))
    torch.testing.assert_close(averaged.weights()["fc.weight"], expected)
    torch.testing.assert_close(averaged.model.net.state_dict(), plain.weights(), rtol=0, atol=0)


def test_a_resume_with_an_average_is_exact(data):
    straight, resumed = (make_trainer(tiny(data, {"self_labeling": {}}, average_weights=True)) for _ in range(2))
    run_epochs(straight, [1])
    resumed.restore(straight.result(), {name: tensor.clone() for name, tensor in straight.progress().items()})
    assert run_epochs(resumed, [2]) == run_epochs(straight, [2])
    torch.testing.assert_close(resumed.weights(), straight.weights(), rtol=0, atol=0)
