"""The optimizer's step."""

import pytest
import torch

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
