"""With images and audio, losses, gradients and answers are those of stock transformers and peft."""

import io
from itertools import product

import numpy as np
import pytest
import soundfile
import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from transformers import AutoModelForMultimodalLM, AutoProcessor

from soupctl_crds.identity import digest_bytes, hex_of
from soupctl_crds.training import Lora
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.data.template import UnusableRowError
from soupctl_reconcilers.llm.inference.scoring import Scorer
from soupctl_reconcilers.llm.media.files import read_clip, read_image
from soupctl_reconcilers.llm.media.processing import Processor
from soupctl_reconcilers.llm.model import lora
from soupctl_reconcilers.llm.model.fallback import why_padded
from soupctl_reconcilers.llm.model.loading import load_model
from soupctl_reconcilers.llm.train.preprocessing import Preprocessor
from soupctl_reconcilers.records.record import MARK
from tests.llm.runs import spec
from tests.support.media import FAMILIES, picture, saved, tone, write_tiny_multimodal

ROWS = [
    ([0], "hello sort this", "billing", "no idea"),
    ([1, 2], "check", "shipping it is", "access"),
    ([0], "hello sort that", "access", "billing"),
    ([], "urgent login", "access", "shipping"),
]
"""The numbers of each row's media, its question, and a better and a worse answer."""


class Family:
    def __init__(self, name, folder):
        self.name = name
        self.modality = "audio" if "audio" in name else "image"
        self.files = [
            tone(200 + 300 * n, 0.3 + 0.2 * n)
            if "audio" in name
            else picture(n, (40, 30 + 20 * n))[0]
            for n in range(3)
        ]
        for data in self.files:
            (folder / hex_of(digest_bytes(data))).write_bytes(data)
        model = write_tiny_multimodal(folder / "model", name)
        self.base = Base(model, digest_bytes(name.encode()), blobs=lambda d: folder / hex_of(d))
        self.processor = AutoProcessor.from_pretrained(model)

    def asked(self, numbers, question):
        media = [{"type": self.modality, "digest": digest_bytes(self.files[n])} for n in numbers]
        turn = {"role": "user", "content": MARK * len(media) + question}
        return turn | ({"media": media} if media else {})

    def stock_inputs(self, numbers, question, answer=""):
        parts = [*({"type": self.modality} for _ in numbers), {"type": "text", "text": question}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": parts}], add_generation_prompt=True
        )
        files = [io.BytesIO(self.files[n]) for n in numbers]
        given = (
            {"images": [[Image.open(f) for f in files]]}
            if self.modality == "image"
            else {"audio": [soundfile.read(f)[0] for f in files], "sampling_rate": 16000}
        )
        return self.processor(text=[text + answer], return_tensors="pt", **(given if files else {}))

    def stock_logp(self, model, numbers, question, answer):
        """Return the log-probability of each token of the answer, for one row alone."""
        start = self.stock_inputs(numbers, question)["input_ids"].shape[1]
        inputs = self.stock_inputs(numbers, question, f"{answer}<|im_end|>")
        logp = model(**inputs).logits[0, start - 1 : -1].log_softmax(-1)
        return logp.gather(1, inputs["input_ids"][0, start:, None])[:, 0]


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    return Family(request.param, tmp_path_factory.mktemp(request.param))


def adapted(family, targets=None):
    base = load_model(family.base, "fp32")
    ours = (
        get_peft_model(base, LoraConfig(target_modules=targets))
        if targets
        else lora.attach(base, Lora(), seed=0)
    )
    for name, parameter in ours.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.03)
    plain = AutoModelForMultimodalLM.from_pretrained(family.base.folder)
    stock = get_peft_model(plain, ours.active_peft_config)
    stock.load_state_dict(ours.state_dict())
    return ours, stock.eval()


def said(text):
    return [{"role": "assistant", "content": text}]


def stock_loss(family, model, method):
    better = [family.stock_logp(model, n, question, good) for n, question, good, _ in ROWS]
    if method == "sft":
        return -torch.cat(better).mean()

    def margins():
        return torch.stack(
            [
                family.stock_logp(model, n, q, good).sum()
                - family.stock_logp(model, n, q, bad).sum()
                for n, q, good, bad in ROWS
            ]
        )

    with torch.no_grad(), model.disable_adapter():
        reference = margins()
    return -torch.nn.functional.logsigmoid(0.1 * (margins() - reference)).mean()


def examples_of(family, preprocessor):
    def record(numbers, question, good, bad):
        asked = [family.asked(numbers, question)]
        if preprocessor.spec.method == "sft":
            return {"messages": asked + said(good)}
        return {"messages": asked, "chosen": said(good), "rejected": said(bad)}

    return [preprocessor.example(record(*row)) for row in ROWS]


def assert_as_stock(family, method, layouts, targets=None):
    (model, stock), prepared = (
        adapted(family, targets),
        Preprocessor(family.base, spec(method=method)),
    )
    examples, expected = examples_of(family, prepared), stock_loss(family, stock, method)
    wanted = gradient(stock, expected)
    ids = [sequence.ids for example in examples for sequence in example.sequences]
    assert (why_padded(model, 200, ids) is None) == ("prefix-tree" in layouts)
    for layout, budget in product(layouts, (1, 1000)):
        objective = prepared.objective(
            model,
            prepared.spec,
            prepared.encoder,
            prepared.limit,
            layout,
            budget,
            model.disable_adapter,
        )
        parts = [(part.item(), gradient(model, part)) for part in objective.losses(examples)]
        loss, found = map(sum, zip(*parts, strict=True))
        assert loss == pytest.approx(expected.item(), rel=1e-4)
        assert (found - wanted).norm() < 2e-4 * wanted.norm()


def gradient(model, loss):
    found = torch.autograd.grad(loss, lora.trainable(model), materialize_grads=True)
    return torch.cat([each.flatten() for each in found])


@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_the_loss_and_its_gradient_are_those_of_the_stock_model(family, method):
    takes_trees = family.name in ("idefics3", "llava")
    assert_as_stock(family, method, ["padded", "prefix-tree"] if takes_trees else ["padded"])


def test_they_are_too_where_an_imported_adapter_changes_the_encoder(family):
    assert_as_stock(family, "sft", ["padded"], targets=["q_proj", "v_proj"])


def test_answers_are_those_of_the_stock_model_and_each_medium_is_encoded_once(family, monkeypatch):
    stock = AutoModelForMultimodalLM.from_pretrained(family.base.folder)
    expected = []
    for numbers, question, *_ in ROWS:
        inputs = family.stock_inputs(numbers, question)
        answer = stock.generate(**inputs, max_new_tokens=6, do_sample=False)
        new = answer[0, inputs["input_ids"].shape[1] :]
        expected.append(family.processor.decode(new, skip_special_tokens=True))
    rows = [(1, {"messages": [family.asked(n, q), *said(a)]}) for n, q, a, _ in ROWS]
    with Scorer(family.base, None, "fp32") as scorer:
        assert [each.text for each in scorer.generate(rows, 6, Progress())] == expected
        losses = scorer.losses(rows, Progress())
        monkeypatch.setattr(Processor, "_process", None)
        assert scorer.losses(rows, Progress()) == losses


def test_a_placeholder_in_a_row_without_media_is_refused(family):
    token = getattr(family.processor.tokenizer, f"{family.modality}_token")
    with pytest.raises(UnusableRowError, match="and no medium"):
        Preprocessor(family.base, spec()).example(
            {"messages": [family.asked([], token), *said("no")]}
        )


def test_a_photo_is_read_as_a_person_would_see_it(tmp_path):
    def pixels(data):
        (path := tmp_path / "photo").write_bytes(data)
        return np.asarray(read_image(path)).astype(int)

    upright = Image.new("RGB", (32, 16), "white")
    upright.paste((200, 0, 0), (0, 0, 16, 16))
    (exif := Image.Exif())[0x0112] = 6
    clear = Image.new("RGBA", (32, 16), (0, 0, 0, 0))
    clear.paste((200, 0, 0, 255), (0, 0, 16, 16))
    for data in (
        saved(upright.rotate(90, expand=True), "JPEG", exif=exif, quality=100, subsampling=0),
        saved(upright.convert("CMYK"), "JPEG", quality=100),
        saved(clear),
        saved(clear.quantize()),
        saved(upright, "TIFF"),
    ):
        assert abs(pixels(data) - np.asarray(upright)).max() < 4
    assert (pixels(saved(Image.fromarray(np.full((4, 4), 0x8000, np.uint16)))) == 128).all()
    with pytest.raises(UnusableRowError, match="cut short"):
        pixels(picture(0)[0][:200])
    with pytest.raises(UnusableRowError, match="several pages"):
        pixels(saved(upright, "TIFF", save_all=True, append_images=[upright]))
    with pytest.raises(UnusableRowError, match="32 bits"):
        pixels(saved(Image.new("F", (4, 4), 0.5), "TIFF"))
    with pytest.raises(UnusableRowError, match="megapixels"):
        pixels(saved(Image.new("1", (10_000, 9_000))))


def test_a_clip_is_heard_alike_in_stereo_and_at_another_rate_and_is_never_cut(tmp_path):
    def samples(data, most=None):
        (path := tmp_path / "clip").write_bytes(data)
        return read_clip(path, 16000, most)

    other = samples(tone(440, rate=44100, channels=2, kind="FLAC"))
    assert abs(other - samples(tone(440)))[100:-100].max() < 1e-3
    with pytest.raises(UnusableRowError, match="cut short"):
        samples((whole := tone(440, 1, kind="MP3"))[: len(whole) // 2])
    with pytest.raises(UnusableRowError, match="longer than the 1 s"):
        samples(tone(440, 1.5), most=16000)
