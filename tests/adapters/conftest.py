import pytest


@pytest.fixture
def foreign(tiny_model):
    """Writes an adapter as stock peft saves one, with random updates."""

    def write(folder, seed=0, dtype="float32", **settings):
        import torch
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM

        torch.manual_seed(seed)
        config = LoraConfig(**{"task_type": "CAUSAL_LM", "init_lora_weights": False} | settings)
        model = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config)
        model.to(getattr(torch, dtype)).save_pretrained(folder)
        return folder

    return write


@pytest.fixture
def deltas(tiny_model):
    """What stock peft adds to each layer's weight, given an adapter's folder."""

    def read(folder):
        from peft import PeftModel
        from transformers import AutoModelForCausalLM

        model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_model), folder)
        return {
            name.removeprefix("base_model.model."): layer.get_delta_weight("default")
            .detach()
            .double()
            .numpy()
            for name, layer in model.named_modules()
            if hasattr(layer, "lora_A")
        }

    return read


@pytest.fixture
def pair(applied, foreign):
    """Adapters `a` and `b`, of different ranks, scalings and target modules."""
    foreign(
        applied / "a",
        1,
        r=4,
        lora_alpha=7,
        target_modules=["q_proj", "v_proj"],
        rank_pattern={"v_proj": 2},
        alpha_pattern={"v_proj": 3},
    )
    foreign(
        applied / "b", 2, r=6, lora_alpha=2, target_modules=["v_proj", "up_proj"], use_rslora=True
    )
    for name in "ab":
        applied.declare(f"adapter/{name}", {"model": "tiny", "import": {"source": name}})
    return applied
