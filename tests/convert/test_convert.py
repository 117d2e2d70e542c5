"""Other tools' configs."""

import json

import pytest

from tests.scaffold.reading import specs
from tests.support.harness import cli
from tests.support.tiny import routing_rows

SOUP = "base: acme/tiny-1.5\ndata: {train: ./data/rows.jsonl}\n"
AXOLOTL = """\
base_model: acme/tiny-1.5
adapter: qlora
lora_r: 32
lora_alpha: 16
learning_rate: 1e-4
datasets:
  - path: data/rows.jsonl
    type: alpaca
"""
FACTORY = "model_name_or_path: acme/tiny-1.5\ndataset: rows\n"


@pytest.fixture
def convert(here):
    """Whatever it converts, it also validates."""
    (here / "data").mkdir()
    layouts = {
        "rows": lambda text, queue: {"instruction": text, "output": queue},
        "odd": lambda text, queue: {"q": text, "a": queue},
        "pairs": lambda text, queue: {"prompt": text, "chosen": queue, "rejected": "no"},
    }
    for name, row in layouts.items():
        lines = (json.dumps(row(*each)) + "\n" for each in routing_rows(50))
        (here / f"data/{name}.jsonl").write_text("".join(lines))
    info = {name: {"file_name": f"{name}.jsonl"} for name in layouts}
    info["odd"] |= {"columns": {"prompt": "q", "response": "a"}, "num_samples": 9}
    info["pairs"] |= {"ranking": True, "columns": {c: c for c in ("prompt", "chosen", "rejected")}}
    (here / "data/dataset_info.json").write_text(json.dumps(info, indent="\t"))

    def convert(text):
        (here / "run.yaml").write_text(text)
        result = cli("convert", "run.yaml", "--out", "manifests/run.yaml", "-o", "json")
        assert result.code == 0, result.text
        assert (checked := cli("validate")).code == 0, checked.text
        left = [each["setting"] for each in result.json["not_carried_over"]]
        return specs((here / "manifests/run.yaml").read_text()), left

    return convert


def test_soups_defaults_are_written_out(convert):
    found, left = convert(SOUP)
    assert found["Model"] == {"source": "hf://acme/tiny-1.5"}
    assert found["Dataset"] == {"source": "data/rows.jsonl", "holdout": 0.1}
    assert found["Adapter"]["train"] == {
        "method": "sft",
        "dataset": "rows",
        "lora": {"rank": 64, "alpha": 16, "dropout": 0.05, "targetModules": ["q_proj", "v_proj"]},
        "epochs": 3,
        "batchSize": 16,
        "learningRate": 2e-5,
        "scheduler": "cosine",
        "weightDecay": 0.01,
        "maxLength": 2048,
        "seed": 42,
        "quantization": "4bit",
    }
    assert left == ["training.batch_size"]


def test_soups_settings_are_carried_over_or_listed(convert):
    found, left = convert(
        "base: a/b\ntask: dpo\ndata: {train: data/pairs.jsonl, format: dpo, val_split: 0}\n"
        "training:\n  batch_size: 2\n  dpo_beta: 0.3\n  kto_beta: 0.2\n  quantization: none\n"
        "  lora: {r: 8, dropout: 0, target_modules: [k_proj], use_vera: true}\noutput: out\n"
    )
    train = found["Adapter"]["train"]
    assert (train["method"], train["beta"], train["batchSize"]) == ("dpo", 0.3, 8)
    assert train["lora"] == {"rank": 8, "alpha": 16, "dropout": 0, "targetModules": ["k_proj"]}
    assert "quantization" not in train
    assert "holdout" not in found["Dataset"]
    assert left == ["training.kto_beta", "training.lora.use_vera", "output"]


def test_an_axolotl_mixture(convert, here):
    found, left = convert(
        AXOLOTL + "  - path: data/odd.jsonl\n    type: {field_instruction: q, field_output: a}\n"
        "load_in_4bit: true\nlora_target_linear: true\nmicro_batch_size: 2\nbf16: auto\n"
        "gradient_accumulation_steps: 3\nmax_steps: 200\nwarmup_steps: 10\nwandb_name:\n"
        "hf_token: hf_planted\n"
    )
    assert found["Dataset"]["promptTemplate"] == "{q} "
    assert found["Adapter"]["train"] == {
        "method": "sft",
        "dataset": ["rows", "odd"],
        "lora": {"rank": 32, "alpha": 16, "targetModules": "all-linear"},
        "maxSteps": 200,
        "batchSize": 6,
        "learningRate": 1e-4,
        "scheduler": "cosine",
        "warmupSteps": 10,
        "maxLength": 512,
        "seed": 42,
        "overflow": "drop",
        "quantization": "4bit",
    }
    assert left == ["hf_token"]
    assert "hf_planted" not in (here / "manifests/run.yaml").read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (AXOLOTL + "lora_target_modules: '.*(q|v)_proj'", {"targetModules": ".*(q|v)_proj"}),
        (
            AXOLOTL + "lora_target_parameters: [experts.down_proj]",
            {"targetModules": [], "targetParameters": ["experts.down_proj"]},
        ),
        (
            SOUP + "training: {batch_size: 1}\nlora: {r: 8, target_modules: [k_proj]}",
            {"rank": 8, "targetModules": ["k_proj"]},
        ),
    ],
)
def test_the_same_layers_are_adapted(convert, text, expected):
    found, left = convert(text)
    assert expected.items() <= found["Adapter"]["train"]["lora"].items()
    assert not left


def test_what_changes_the_result_is_listed_apart(here):
    (here / "run.yaml").write_text(AXOLOTL + "wandb_name: x\nneftune_noise_alpha: 5\n")
    listed = cli("convert", "run.yaml", "-o", "json").json["not_carried_over"]
    assert [(each["setting"], each["line"], each["changes_result"]) for each in listed] == [
        ("wandb_name", 9, False),
        ("neftune_noise_alpha", 10, True),
    ]


def test_llama_factory_takes_its_datasets_from_their_listing(convert):
    found, left = convert(FACTORY.replace("rows", "rows, odd") + "lora_rank: 4\nval_size: 100\n")
    assert found["Dataset"]["columns"] == {"prompt": "q", "completion": "a"}
    assert found["Adapter"]["train"] == {
        "method": "sft",
        "dataset": ["rows", "odd"],
        "lora": {"rank": 4, "alpha": 8},
        "epochs": 3,
        "batchSize": 8,
        "learningRate": 5e-5,
        "warmup": 0,
        "maxLength": 2048,
        "seed": 42,
    }
    assert found["Dataset"]["take"] == 9
    assert left == ["val_size"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SOUP + "task: grpo", {"method": "grpo", "generations": 4}),
        (SOUP.replace("rows", "pairs") + "task: ipo", {"method": "dpo", "lossType": "ipo"}),
        (AXOLOTL.replace("rows", "pairs") + "rl: orpo\norpo_alpha: 0.2", {"beta": 0.2}),
        (AXOLOTL.replace("alpaca", "completion\n    field: output"), {"method": "pretrain"}),
        (AXOLOTL.replace("data/rows.jsonl", "acme/corpus"), {"dataset": "corpus"}),
        (FACTORY.replace("rows", "pairs") + "stage: dpo\npref_loss: orpo", {"method": "orpo"}),
        (FACTORY + "stage: pt", {"method": "pretrain"}),
        (AXOLOTL + "optimizer: adamw_bnb_8bit", {"optimizer": "adamw8bit"}),
        (FACTORY + "optim: paged_adamw_8bit\nadam_beta2: 0.95", {"adamBeta2": 0.95}),
    ],
)
def test_other_methods_and_sources(convert, text, expected):
    assert expected.items() <= convert(text)[0]["Adapter"]["train"].items()


@pytest.mark.usefixtures("convert")
@pytest.mark.parametrize(
    ("text", "messages"),
    [
        (SOUP + "task: ppo", ["task: ppo", "run.yaml:3"]),
        (SOUP + "modality: video", ["modality: video"]),
        (SOUP + "training: {lr: fast}", ["write a number", "run.yaml:3"]),
        (SOUP + "training: {lora: {r: 0}}", ["`rank` cannot be `0`", "run.yaml:3"]),
        (AXOLOTL.replace("adapter: qlora", ""), ["no LoRA adapter"]),
        (AXOLOTL + "reward_model: true", ["`reward_model`", "run.yaml:9"]),
        (SOUP + "lora: {r: 8}\ntraining: {lora: {r: 4}}", ["also under `training`", "run.yaml:3"]),
        (FACTORY + "finetuning_type: full", ["finetuning_type: full"]),
        (FACTORY.replace("rows", "absent"), ["gives `absent` no"]),
        ("model: x", ["which tool"]),
        ("- a", ["not a training config"]),
    ],
)
def test_what_cannot_be_converted_is_refused_at_its_line(here, text, messages):
    (here / "run.yaml").write_text(text)
    result = cli("convert", "run.yaml")
    assert (result.code, result.out) == (1, "")
    assert all(message in result.err for message in messages), result.err


@pytest.mark.parametrize(
    ("formatting", "said"), [("openai", "messages: turns"), ("ShareGPT", "mean `sharegpt`")]
)
def test_llama_factorys_formatting_is_understood_or_refused(here, formatting, said):
    entry = {"file_name": "r.json", "formatting": formatting, "columns": {"messages": "turns"}}
    (here / "dataset_info.json").write_text(json.dumps({"rows": entry}))
    (here / "run.yaml").write_text(FACTORY + "dataset_dir: .")
    assert said in cli("convert", "run.yaml").text


def test_a_run_on_images_converts_and_their_size_is_not_lost_unsaid(here):
    columns = {"messages": "turns", "images": "scans"}
    entry = {"file_name": "r.json", "formatting": "sharegpt", "columns": columns}
    (here / "dataset_info.json").write_text(json.dumps({"rows": entry}))
    (here / "run.yaml").write_text(FACTORY + "dataset_dir: .\nimage_max_pixels: 262144")
    result = cli("convert", "run.yaml")
    assert specs(result.out)["Dataset"]["columns"] == columns
    assert "`processorArgs`" in result.err
    assert "cannot hand images" in cli("convert", "run.yaml", "--keep-trainer").err
    (here / "run.yaml").write_text(AXOLOTL + "processor_type: AutoProcessor\nimage_size: 512")
    assert "image_size: set the size" in cli("convert", "run.yaml").err


def test_manifests_go_to_standard_output_and_out_overwrites_nothing(here):
    (here / "run.yaml").write_text(SOUP + "output: out")
    result = cli("convert", "run.yaml")
    assert list(specs(result.out)) == ["Model", "Dataset", "Adapter"]
    assert "output: a Release" in result.err
    assert cli("convert", "run.yaml", "--out", "run.yaml").code == 1
    assert (here / "run.yaml").read_text() == SOUP + "output: out"
