"""Why a setting was not carried over, and whether the adapter is another for it."""

import re
from dataclasses import dataclass

_HARMLESS = {
    "a Release says where it goes": r"output(_dir)? | overwrite_output_dir | hub_.* | push_to_hub",
    "soupctl records the run itself": r"""
        .*(wandb|mlflow|swanlab|comet|tensorboard|otel|logging|loss_watchdog).*
        | report_to | plot_loss | (run|experiment)_name | debug | strict""",
    "`execution` says when to save and to validate": r"""
        (saves|evals)_per_epoch | save_(total_limit|strategy|only_model|first_step|safetensors)
        | eval_(?!dataset).* | per_device_eval_batch_size | do_(causal_lm_)?eval
        | auto_resume_from_checkpoints""",
    "declare a Dataset, and name it in a Gate's check": r"(eval|test)_dataset.* | eval\..*",
    "soupctl orders and packs rows, and picks kernels, itself": r"""
        .*(flash_att|flex_att|sdp_att|xformers|liger|torch_compile|cut_cross_entropy).*
        | .*_kernels? | (attn|experts)_implementation | .*_attn_impl | use_(scatter|sonic)moe
        | tf32 | pad_to_sequence_len | group_by_length | sample_packing_(bin|group)_size""",
    "soupctl fits the run into memory itself": r"""
        gradient_checkpointing_kwargs\..* | disable_gradient_checkpointing | activation_offloading
        | low_cpu_mem_usage | device_map.* | experimental_skip_move_to_device""",
    "see `execution.processes` and `shard`, and multiply `batchSize` by the GPUs you used": r"""
        fsdp.* | deepspeed.* | ddp.* | use_ray | dp_(shard|replicate)_size
        | (expert|context|tensor)_parallel_.*""",
    "soupctl reads and caches data itself": r"""
        dataset_(prepared_path|processes|num_proc) | skip_prepare_dataset |
        tokenized_path | overwrite_cache | cache_dir
        | (preprocessing|dataloader)_.* | remove_unused_columns""",
    "the model's own files say how to load it": r"(model|tokenizer)_type | tokenizer_use_fast",
    "log in to the Hub, or set `HF_TOKEN`": r"hf_(hub_|use_auth_)?token",
    "the rows have no images or video": r"(image|video)_(max_pixels|min_pixels|fps|maxlen)",
}
_HARMFUL = {
    "paths start from the rows' file, so move that into this folder": r"media_dir|data.image_dir",
    "set the size of images in the Model's `processorArgs`": r"image_(size|resize_algorithm)",
    "`import` that adapter, and name it in `train.from`": r"lora_model_dir | adapter_name_or_path",
    "soupctl adds no tokens to the vocabulary": r"tokens | add_(special_)?tokens | resize_.*",
}


@dataclass(frozen=True)
class Omission:
    setting: str
    line: int | None
    reason: str
    changes_result: bool


def explain(key: str) -> tuple[str, bool]:
    """A setting that is not known to be harmless is taken to change the result."""
    for reasons in (_HARMLESS, _HARMFUL):
        for reason, pattern in reasons.items():
            if re.fullmatch(pattern, key, re.VERBOSE):
                return reason, reasons is _HARMFUL
    return "soupctl has no such setting for this run", True
