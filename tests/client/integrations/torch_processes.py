"""Trainers that need processes of their own. `test_torch_processes.py` runs and checks them."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import lrpilot
from lrpilot.integrations.torch import PilotLR


def forked_workers(address):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scheduler = PilotLR(
        optimizer, "forked", controller="linear", horizon=20, address=address, on_outage="raise"
    )
    loader = torch.utils.data.DataLoader(
        torch.ones(8, 2), batch_size=2, num_workers=2, multiprocessing_context="fork"
    )
    for _ in range(3):  # From the second epoch on, the stream is open at the fork.
        for batch in loader:
            model(batch).sum().backward()
            optimizer.step()
            scheduler.step()
    return scheduler


def one_of_two_ranks(address, rank, folder):
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    # Rank 1 cannot connect with this, and reports a KL that would lower the rate.
    address, kl = (address, 1e-4) if rank == 0 else ("not an address", 1.0)
    scheduler = PilotLR(optimizer, "ranks", controller="kl", address=address)

    def train(steps):
        for _ in range(steps):
            model(torch.rand(4, 2)).sum().backward()
            optimizer.step()
            scheduler.step(kl=kl)
            yield optimizer.param_groups[0]["lr"]

    seen = {"rates": [*train(2)], "reason": scheduler.reason}
    for saver in range(2):
        if rank == saver:
            torch.save(scheduler.state_dict(), folder / f"{saver}.pt")
        dist.barrier()
    seen["rates"] += train(2)
    for saver in range(2):
        scheduler.load_state_dict(torch.load(folder / f"{saver}.pt", weights_only=True))
        seen[f"resumed from {saver}"] = [*train(2)]
    try:
        PilotLR(optimizer, controller="no such")
    except lrpilot.LrpilotError as error:
        seen["error"] = str(error)
    alone = PilotLR(optimizer, controller="constant", rate=1 + rank, distributed=False)
    seen["alone"] = alone.run.rate
    sharded = torch.optim.SGD(fully_shard(torch.nn.Linear(4, 4)).parameters(), 1e-3)
    try:
        PilotLR(sharded, average=True)
    except lrpilot.InvalidInputError as error:
        seen["average"] = str(error)
    dist.destroy_process_group()
    return seen


if __name__ == "__main__":
    if len(sys.argv) == 2:
        kept_until_exit = forked_workers(sys.argv[1])
    else:
        print(json.dumps(one_of_two_ranks(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))))
