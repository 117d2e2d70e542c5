import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from soupctl_crds.training import Lora
from soupctl_reconcilers.llm.data.collator import collate, token_losses
from soupctl_reconcilers.llm.data.sequence import Tokens
from soupctl_reconcilers.llm.memory import footprint
from soupctl_reconcilers.llm.model import lora

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 8}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {}),
        ("gemma2", {"final_logit_softcapping": 0.5}),
        ("granite", {"logits_scaling": 4.0}),
        ("cohere", {}),
    ],
)
def test_chunks_give_the_loss_and_the_gradients_of_whole_logits(family, settings, monkeypatch):
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    config = AutoConfig.for_model(
        family, vocab_size=100, initializer_range=0.3, **SIZES, **heads, **settings
    )
    model = lora.attach(AutoModelForCausalLM.from_config(config), Lora(), 0)
    ids = np.arange(1, 30, dtype=np.int32)
    [micro], sizes = collate(model, [Tokens.of(ids[:5], ids[5:])], "padded", 100), []
    model.get_output_embeddings().register_forward_hook(
        lambda _, __, logits: sizes.append(logits.numel())
    )

    def results():
        losses = token_losses(model, micro)
        return losses, torch.autograd.grad(losses.sum(), lora.trainable(model))

    whole = results()
    assert sizes.pop() == 2400
    monkeypatch.setattr(footprint, "MOST_LOGITS", 700)
    torch.testing.assert_close(results(), whole)
    assert max(sizes) == 700
