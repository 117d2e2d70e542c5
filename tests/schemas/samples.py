"""Manifests that every generated schema must accept, and ones that it must reject."""


def manifest(kind, spec, name="a"):
    return {"apiVersion": "soupctl.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def training(**fields):
    return manifest("Adapter", {"model": "m", "gates": "g", "train": {"dataset": "d"} | fields})


def gate(**fields):
    return manifest("Gate", {"checks": [{"name": "c", "metric": "exactMatch", "min": 1} | fields]})


SHORTHANDS = [
    training(dataset=["a", {"name": "b", "weight": 2}], lora={"targetModules": "q_proj"}),
    training(dataset={"name": "b"}, method="grpo", rewards="numeric", **{"from": "first"}),
    training(
        method="grpo", rewards=["exactMatch", "r.py:score", {"builtin": "regex", "pattern": "x"}]
    ),
    training(dataset=2024, maxSteps=None, seed=2**32 - 1),
    gate(ignore="case", maxRows=10**12),
    gate(metric="multipleChoice", choices=[True, 0.5, "neither"]),
    manifest("Adapter", {"model": "m", "import": {"source": "old"}}),
    manifest("Dataset", {"source": ["a.csv"], "keep": "region", "checks": {"forbid": "email"}}),
    manifest("Release", {"adapter": "a", "version": 1.1, "sign": {"publicKey": "k"}}),
    manifest("Monitor", {"release": "r", "source": "logs/*.jsonl"}),
    manifest("Workspace", {"store": "s3://bucket/prefix"}),
    manifest("Environment", None),
    manifest("Channel", {"follow": "r"}),
    manifest("Channel", {"follow": {"tier": "customer"}, "versions": {"r": 1.1}}),
    manifest("Channel", {"versions": {"r": "1.0.0"}, "after": {"channel": "s", "hours": 0.5}}),
    manifest(
        "ManifestSet",
        {
            "inputs": [{"name": "x"}],
            "matrix": {"rank": [8, 16]},
            "resources": [{"kind": "Model", "metadata": {"name": "${id}"}, "spec": {}}],
        },
    ),
]

MISTAKES = [
    training(learning_rate=0.1),
    training(learningRate="fast"),
    training(learningRate=0),
    training(batchSize=1.5),
    training(method="ppo"),
    training(lora={"rnak": 8}),
    training(lora={"rank": 0}),
    training(lora={"useDora": "maybe"}),
    training(lora={"targetModules": {"q_proj": 8}}),
    training(lora=8),
    training(dataset={"name": "My Data"}),
    training(dataset={"weight": 2}),
    training(dataset={"name": "b", "wieght": 2}),
    training(dataset=[{"name": "b", "wieght": 2}]),
    training(dataset=[{"name": "b", "weight": "double"}]),
    training(dataset=[["b"]]),
    training(method="grpo", rewards=[{"builtin": "numeric", "wieght": 2}]),
    training(method="grpo", rewards={"builtin": "numerical"}),
    training() | {"sepc": {}},
    gate(mni=0.5),
    gate(ignore="cases"),
    gate(ignore=["case", "accents"]),
    gate(ignore=1),
    gate(ignore=True),
    gate(metric="judge", judge={"url": "https://judge.invalid/v1", "model": "m"}),
    manifest("Gate", {"checks": []}),
    manifest("Model", {}),
    manifest("Model", None),
    manifest("Model", {"source": ["a", "b"]}),
    manifest("Model", {"source": {}}),
    manifest("Model", {"source": "m"}, name="smol.v2"),
    manifest("Release", {"adapter": "a", "sign": {"public_key": "k"}}),
    manifest("Monitor", {"release": "r", "source": "log.jsonl", "window": 5}),
    manifest("Environment", {"lifecycle": {"preventDelete": True}}),
    manifest("Channel", {"follow": "r", "after": {"channel": "s", "hour": 1}}),
    manifest("Channel", {"versions": ["r"]}),
    manifest("ManifestSet", {"inputs": [{"name": "x"}]}),
    manifest("Workspace", {"stores": "s3://bucket"}),
]
