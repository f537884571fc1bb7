"""Lightning's weight averaging: whether there is an average yet, and how it gets into the model.

Left alone, these callbacks hand over the untrained weights while they have averaged nothing, and
`StochasticWeightAveraging` drops its average unless the training ends with its last epoch.
"""

from collections.abc import Iterable, Sequence

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor
from torch.optim.swa_utils import update_bn

from ..errors import InputError

Averaging = WeightAveraging | StochasticWeightAveraging


def find_averaging(callbacks: Sequence[Callback]) -> Averaging | None:
    """The callback that averages the weights, if there is one."""
    found = [callback for callback in callbacks if isinstance(callback, Averaging)]
    if len(found) > 1:
        names = " and ".join(type(callback).__name__ for callback in found)
        raise InputError(f"The callbacks {names} would each replace the weights by their own average. Keep one.")
    return found[0] if found else None


def has_average(averaging: Averaging | None) -> bool:
    """Whether any weights have entered the average."""
    if isinstance(averaging, WeightAveraging):
        return averaging._average_model is not None and bool(averaging._average_model.n_averaged > 0)
    return averaging is not None and averaging.state_dict()["latest_update_epoch"] >= 0


def validates_average(averaging: Averaging | None) -> bool:
    """Whether Lightning's validation loop sees the average in place of the weights that are being trained."""
    return isinstance(averaging, WeightAveraging) and has_average(averaging)


def follow_until_started(averaging: Averaging | None, module: LightningModule) -> None:
    """Let an average that is still empty hold the module's weights, since it is swapped in all the same."""
    if isinstance(averaging, WeightAveraging) and not has_average(averaging):
        average = _averaged_module(averaging)
        _copy(module.parameters(), average.parameters())
        _copy(module.buffers(), average.buffers())


def load_average(averaging: Averaging, module: LightningModule, inputs: Iterable[Tensor]) -> None:
    """Give `module` the averaged weights. `inputs` are training batches, for the statistics of batch norms."""
    average = _averaged_module(averaging)
    _copy(average.parameters(), module.parameters())
    if isinstance(averaging, WeightAveraging):
        _copy(average.buffers(), module.buffers())
    else:
        update_bn(inputs, module)


def _averaged_module(averaging: Averaging) -> torch.nn.Module:
    average = averaging._average_model
    assert average is not None, "Lightning makes the copy when the training is set up."
    return average.get_submodule("module") if isinstance(averaging, WeightAveraging) else average


@torch.no_grad()
def _copy(sources: Iterable[Tensor], destinations: Iterable[Tensor]) -> None:
    for source, destination in zip(sources, destinations, strict=True):
        destination.copy_(source)
