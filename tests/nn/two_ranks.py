"""One of two processes that train together. Run by test_dense_training.py."""

import os
import sys

import torch
from torch import distributed
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

import eqlayers as eq

folder, rank = sys.argv[1], int(sys.argv[2])
os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
torch.set_num_threads(1)
torch.manual_seed(rank)
distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
G = eq.groups.cyclic(3)
rep = 2 * G.standard_representation + G.regular_representation


def trained(storage, wrap):
    model = eq.EquivMLP(rep, rep, [12], storage=storage, norm="layer")
    wrapped = wrap(model)
    optimizer = torch.optim.Adam(wrapped.parameters(), lr=0.05)
    for _ in range(10):
        optimizer.zero_grad()
        (wrapped(torch.randn(8, rep.size)) - 1).square().mean().backward()
        optimizer.step()
    return model


def shard(model):
    return fully_shard(model, mesh=distributed.init_device_mesh("cpu", (2,)))


model = trained("dense", torch.nn.parallel.DistributedDataParallel)
results = {"weights": list(model.parameters()), "error": eq.equivariance_error(model), "dense": ""}
results["coefficients"] = eq.equivariance_error(trained("coefficients", shard), inputs=torch.randn(4, rep.size))
try:
    trained("dense", shard)
except RuntimeError as error:
    results["dense"] = str(error)
flat = FullyShardedDataParallel(eq.EquivLinear(rep, rep), device_id=torch.device("cpu"))
try:
    torch.optim.SGD(flat.parameters()).step()
except RuntimeError as error:
    results["flat"] = str(error)


def normalized(x, synchronize):
    norm = eq.EquivBatchNorm1d(rep)
    norm = torch.nn.SyncBatchNorm.convert_sync_batchnorm(norm) if synchronize else norm
    y = norm(x.requires_grad_())
    return [y.detach(), torch.autograd.grad(y.sin().sum(), x)[0]], norm.running_var


batch = 3 + torch.randn(10, rep.size, generator=torch.Generator().manual_seed(0))
rows = slice(3) if rank == 0 else slice(3, 10)
whole, variance = normalized(batch.clone(), synchronize=False)
results["whole batch"] = [values[rows] for values in whole], variance
results["synchronized"] = normalized(batch[rows].clone(), synchronize=True)
results["alone"] = normalized(batch[rows].clone(), synchronize=False)
normalizers = [eq.EquivNormalizer(rep, synchronize=is_shared) for is_shared in (True, False)]
for samples in (batch[rows], batch[: 4 * rank]):  # In the second round, one rank has no samples.
    normalizers[0].update(samples)
normalizers[1].update(torch.cat([batch, batch[:4]]))
results["normalizers"] = [normalizer.state_dict() for normalizer in normalizers]
torch.save(results, f"{folder}/{rank}.pt")
distributed.barrier()
distributed.destroy_process_group()
