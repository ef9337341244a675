"""One of two processes, given a folder, a device and its rank. It trains on half a batch, and saves its gradients."""

import os
import sys

import torch
from torch import distributed, nn

import rnnkit.torch


def model():
    torch.manual_seed(0)
    return nn.LSTM(5, 17, num_layers=2, bidirectional=True)


def train(module, sequences):
    """The gradients of two steps on these sequences of a batch of six."""
    generator, found = torch.Generator().manual_seed(1), []
    for lengths in torch.tensor([[7, 2, 4, 1, 6, 3], [1, 1, 5, 7, 2, 7]]):
        x = torch.randn(7, 6, 5, generator=generator).to(next(module.parameters()))
        y, _ = module(nn.utils.rnn.pack_padded_sequence(x[:, sequences], lengths[sequences], enforce_sorted=False))
        module.zero_grad()
        (y.data.square().sum() / len(lengths[sequences])).backward()
        for parameter in module.parameters():
            found.append(parameter.grad.clone())
            parameter.data.sub_(parameter.grad, alpha=0.1)
    return found


if __name__ == "__main__":
    folder, device, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
    distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    parallel = nn.parallel.DistributedDataParallel(rnnkit.torch.accelerate(model().to(device)))
    torch.save(train(parallel, slice(rank, None, 2)), f"{folder}/{rank}.pt")
    distributed.barrier()
    os._exit(0)  # gloo's threads now and then abort an exiting interpreter, with torch.nn alone too
