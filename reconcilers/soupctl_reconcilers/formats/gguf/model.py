"""A whole model, written a few rows at a time, so that memory does not grow with its size."""

import math
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGML_QUANT_VERSION, GGUFWriter, LlamaFileType, quants
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.release import Quantization
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.formats.gguf.adapter import interleaved_heads, row_order, tensor_names
from soupctl_reconcilers.formats.gguf.architecture import Architecture, Config, architecture_of
from soupctl_reconcilers.formats.gguf.vocabulary import Vocabulary
from soupctl_reconcilers.formats.merged import Merger
from soupctl_reconcilers.formats.peft import Matrix, floats

QUANTIZER = "llama-quantize"
_OURS = {
    "f32": (Type.F32, LlamaFileType.ALL_F32),
    "f16": (Type.F16, LlamaFileType.MOSTLY_F16),
    "q8_0": (Type.Q8_0, LlamaFileType.MOSTLY_Q8_0),
}
_VALUES = {
    bool: Value.BOOL,
    int: Value.UINT32,
    float: Value.FLOAT32,
    str: Value.STRING,
    list: Value.ARRAY,
}
_AT_ONCE = 1 << 22
"""Numbers."""


@dataclass(frozen=True)
class _Tensor:
    name: str
    """In the base."""
    shard: Path
    start: int
    entry: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.entry["shape"])

    def rows(self, multiple: int) -> Iterator[tuple[slice, Matrix]]:
        begin, end = self.entry["data_offsets"]
        count, width = self.shape[0], math.prod(self.shape[1:])
        step = max(1, _AT_ONCE // width // multiple) * multiple
        with self.shard.open("rb") as file:
            file.seek(self.start + begin)
            for first in range(0, count, step):
                rows = min(step, count - first)
                data, shape = file.read((end - begin) // count * rows), (rows, *self.shape[1:])
                view = {"dtype": self.entry["dtype"], "shape": shape, "data": data}
                yield slice(first, first + rows), floats(self.name, view)


def require_quantizer(quantization: Quantization) -> None:
    if quantization not in _OURS and not shutil.which(QUANTIZER):
        remedy = "install llama.cpp, or choose `q8_0`"
        raise SoupError(f"`{quantization}` needs `{QUANTIZER}`, which is not on PATH", remedy)


def write(
    shards: Sequence[Path],
    config: Config,
    vocabulary: Vocabulary,
    target: Path,
    quantization: Quantization,
    progress: Progress,
    merger: Merger | None = None,
) -> None:
    """With a `merger`, each weight gets its update before it is rounded."""
    if quantization not in _OURS:
        require_quantizer(quantization)
        with TemporaryDirectory(dir=target.parent, prefix=".") as folder:
            write(shards, config, vocabulary, wide := Path(folder, "f16"), "f16", progress, merger)
            return _quantize(wide, target, quantization, progress)
    architecture, (wanted, file_type) = architecture_of(config), _OURS[quantization]
    writer = GGUFWriter(target, architecture.name)
    writer.add_file_type(file_type)
    writer.add_quantization_version(GGML_QUANT_VERSION)
    settings = {f"{architecture.name}.{key}": v for key, v in architecture.settings.items()}
    for key, value in (settings | vocabulary.settings(config["vocab_size"])).items():
        writer.add_key_value(key, value, _VALUES[type(value)])
    made = {name: np.array(values, np.float32) for name, values in architecture.tensors.items()}
    tensors = _tensors(shards, config)
    for name, shape in (*((n, v.shape) for n, v in made.items()), *_shapes(tensors)):
        kind = _type_of(shape, wanted)
        block, size = GGML_QUANT_SIZES[kind]
        writer.add_tensor_info(name, shape, np.dtype("f4"), math.prod(shape) // block * size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with target.open("ab") as file:
        for done, name in enumerate([*made, *tensors]):
            progress.advance("convert", done, len(made) + len(tensors))
            if progress.stop_requested():
                raise Cancelled
            file.write(bytes(-file.tell() % writer.data_alignment))
            if name in made:
                file.write(made[name].tobytes())
                continue
            for rows in _converted(name, tensors[name], architecture, config, merger):
                file.write(_rounded(name, rows, _type_of(tensors[name].shape, wanted)))
        file.write(bytes(-file.tell() % writer.data_alignment))
    return None


def _shapes(tensors: dict[str, _Tensor]) -> Iterator[tuple[str, tuple[int, ...]]]:
    return ((name, tensor.shape) for name, tensor in tensors.items())


def _tensors(shards: Sequence[Path], config: Config) -> dict[str, _Tensor]:
    """Return them by llama.cpp's names, without those that the model makes or ties by itself."""
    is_tied = config.get("tie_word_embeddings", config["model_type"].startswith("gemma"))
    found = {
        name: _Tensor(name, shard, start, entry)
        for shard in shards
        for entries, start in [bounded.read_header(shard)]
        for name, entry in entries.items()
        if not (name.endswith(".inv_freq") or (is_tied and name == "lm_head.weight"))
    }
    return {theirs: found[ours] for ours, theirs in tensor_names(sorted(found), config).items()}


def _type_of(shape: tuple[int, ...], wanted: Type) -> Type:
    if len(shape) == 1:
        return Type.F32
    return Type.F16 if shape[-1] % GGML_QUANT_SIZES[wanted][0] else wanted


def _converted(
    name: str, tensor: _Tensor, architecture: Architecture, config: Config, merger: Merger | None
) -> Iterator[Matrix]:
    heads = interleaved_heads(name, config)
    head = tensor.shape[0] // heads if heads else 1
    try:
        for place, rows in tensor.rows(multiple=head):
            rows = merger.merged(tensor.name, rows, place) if merger else rows
            if architecture.norms_are_offsets and name.endswith("norm.weight"):
                rows = rows + 1
            yield rows[row_order(len(rows), len(rows) // head)] if heads else rows
    except (ValueError, KeyError) as error:
        message = f"`{tensor.name}` cannot be converted ({error})"
        raise SoupError(message, "use a base whose weights are whole, and finite") from None


def _rounded(name: str, rows: Matrix, kind: Type) -> bytes:
    if kind is Type.F16 and np.abs(rows).max() > np.finfo(np.float16).max:
        raise SoupError(f"`{name}` has numbers that are too large for F16", "choose `q8_0`")
    return quants.quantize(rows, kind).tobytes()


def _quantize(source: Path, target: Path, quantization: Quantization, progress: Progress) -> None:
    progress.note(f"quantizing to {quantization}")
    command = [QUANTIZER, source.absolute(), target.absolute(), quantization.upper()]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if progress.stop_requested():
        raise Cancelled
    if done.returncode:
        said = done.stderr.strip().splitlines()[-2:]
        raise SoupError(f"`{QUANTIZER}` failed: {' '.join(said)}", "see to it, or choose `q8_0`")
