"""Checkpoints that the first release wrote keep their function."""

from functools import cache
from pathlib import Path

import pytest
import torch
from released_models import MODELS, adam, step
from torch.testing import assert_close

FIXTURES = Path(__file__).parent / "fixtures"


@cache
def saved(name):
    return torch.load(FIXTURES / "format_1_models.pt", weights_only=True)[name]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_old_outputs_and_goes_on_training(name):
    model, entry = MODELS[name](), saved(name)
    optimizer = adam(model)
    model.load_state_dict(entry["state"])
    optimizer.load_state_dict(entry["optimizer"])
    assert_close(model.eval()(*entry["inputs"]), entry["outputs"], rtol=1e-4, atol=1e-5)
    step(model, optimizer, entry["inputs"])
    assert_close(model.eval()(*entry["inputs"]), entry["outputs after a step"], rtol=1e-3, atol=1e-4)
