"""Peak memory and time of a base of 3 GB: whole, from disk, and sharded between two processes.

    python -m tests.benchmarks.offload

The base is a Llama with random weights in fp32. Each run is an `apply` of three steps of four short
rows, and the peak is the largest resident size of any of its processes. It needs Linux.
"""

import json
import tempfile
from pathlib import Path

from tests.benchmarks.memory import estimate, peak_of_apply
from tests.executors.local.test_processes import distance
from tests.support.harness import Workspace
from tests.support.tasks import details
from tests.support.tiny import routing_rows
from tests.sweeps import zoo

ADAPTER = "adapter/a"
SIZES = {"hidden_size": 1536, "intermediate_size": 4096, "num_hidden_layers": 30}
SIZES |= {"num_attention_heads": 24, "num_key_value_heads": 8, "head_dim": 64}
EXECUTIONS = {
    "whole": {},
    "from disk": {"offload": "disk"},
    "sharded": {"processes": 2, "shard": True},
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        base = zoo.write_architecture(workspace / "base", "LlamaForCausalLM", **SIZES)
        size = sum(file.stat().st_size for file in base.iterdir()) / 1e9
        rows = [{"prompt": text, "completion": queue} for text, queue in routing_rows(12)]
        workspace.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
        workspace.declare("model/large", {"source": "base"})
        workspace.declare("dataset/rows", {"source": "rows.jsonl"})
        train = {"dataset": "rows", "batchSize": 4, "precision": "fp32", "lora": {"rank": 8}}
        print(f"A base of {size:.2f} GB")
        weights = []
        for name, execution in EXECUTIONS.items():
            workspace.declare(ADAPTER, {"model": "large", "train": train, "execution": execution})
            peak = peak_of_apply(workspace, *(["--replace", ADAPTER] if weights else []))
            weights.append(workspace.stored_weights(ADAPTER))
            print(
                f"{name:10} peak {peak:.2f} GB, estimated {estimate(workspace):.2f} GB for all "
                f"processes, {details(workspace, ADAPTER)['seconds']:.0f} s, "
                f"weights {distance(weights[-1], weights[0]):.0e} from the first",
                flush=True,
            )


if __name__ == "__main__":
    main()
