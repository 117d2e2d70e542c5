"""vLLM 0.36 and SGLang 1.0, by the rules in their source, answering from a real tiny model."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from soupctl_crds.identity import digest_bytes

BASE = "tiny"
ADAPTER = ("adapter_config.json", "adapter_model.safetensors")
_MODELS = {}
_ONE_AT_A_TIME = threading.Lock()


class RefusedError(Exception):
    """Its arguments are the status and the message."""


def load(base, adapter=None):
    model = AutoModelForCausalLM.from_pretrained(base)
    return (PeftModel.from_pretrained(model, adapter) if adapter else model).eval()


def _served(base, adapter=None):
    """Return the model that these files make now. Its `weights` is the digest of the adapter's."""
    files = [*Path(base).glob("*.safetensors"), *(Path(adapter, n) for n in ADAPTER if adapter)]
    if (key := tuple(digest_bytes(file.read_bytes()) for file in files)) not in _MODELS:
        _MODELS[key] = load(base, adapter)
        _MODELS[key].weights, _MODELS[key].answers = key[-1], {}
    return _MODELS[key]


@torch.no_grad()
def complete(model, tokenizer, messages, tokens=1, penalty=1):
    """Return the greedy answer, and the log-probabilities of its first token."""
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    start, first = len(ids), None
    while len(ids) < start + tokens and (len(ids) == start or ids[-1] != tokenizer.eos_token_id):
        logits = model(torch.tensor([ids])).logits[0, -1].float()
        first = logits.log_softmax(-1) if first is None else first
        logits[ids] = torch.where(logits[ids] > 0, logits[ids] / penalty, logits[ids] * penalty)
        ids.append(int(logits.argmax()))
    return tokenizer.decode(ids[start:], skip_special_tokens=True), first


class Vllm(ThreadingHTTPServer):
    prefix, version = "/v1", "0.36.0"

    def __init__(self, base, key=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.key = f"http://127.0.0.1:{self.server_port}", key
        self.requests, self.interfere = [], lambda path, body: None
        self.restart(base)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def restart(self, base=None):
        if base:
            self._folder, self.base = base, _served(base)
            self.tokenizer = AutoTokenizer.from_pretrained(base)
            settings = Path(base, "generation_config.json")
            usual = json.loads(settings.read_text()) if settings.exists() else {}
            self._penalty = usual.get("repetition_penalty", 1)  # Even at temperature 0.
        self.adapters, self._prefix_cache, self._paths = {}, {}, {}

    def answering(self):
        """Return the digest of the weights behind each name that a request would get through to."""
        found = {}
        with _ONE_AT_A_TIME:
            for name in {*self.adapters, *self._paths}:
                with suppress(RefusedError):
                    found[name] = self._chosen(self.model(name))[1].weights
        return found

    def refusal(self, status, message):
        return status, {"error": {"message": message}}

    def model(self, name):
        return name

    def swap(self, name, adapter):
        """As if the files had been other ones when it loaded them. None is the base."""
        self.adapters[name] = self.adapters[name][0], _served(self._folder, adapter)
        self._prefix_cache.clear()

    def route(self, path, body):
        if path == "/version" and self.version:
            return {"version": self.version}
        if path == "/v1/models":
            loaded = [
                {"id": n, "root": root, "parent": BASE} for n, (root, _) in self.adapters.items()
            ]
            return {"data": [{"id": BASE, "root": str(self._folder), "parent": None}, *loaded]}
        if path == f"{self.prefix}/load_lora_adapter":
            return self._load(body["lora_name"], body["lora_path"], body.get("load_inplace"))
        if path == f"{self.prefix}/unload_lora_adapter":
            if self.adapters.pop(body["lora_name"], None) is None:
                raise RefusedError(404, "The lora adapter cannot be found.")
            return "Success"
        if path == "/v1/chat/completions":
            return self._chat(body)
        raise RefusedError(404, "Not Found")

    def _load(self, name, path, in_place):
        if name in self.adapters and not in_place:
            raise RefusedError(400, "The lora adapter has already been loaded.")
        if not Path(path, "adapter_config.json").is_file():
            raise RefusedError(404, "No adapter found")
        config = json.loads(Path(path, "adapter_config.json").read_text())
        if config.get("use_dora") or config.get("modules_to_save") or config["r"] > 512:
            raise RefusedError(500, "This adapter is not supported.")
        if config.get("target_parameters"):
            raise RefusedError(500, "Set enable_mixed_moe_lora_format and is_3d_lora_weight.")
        self.adapters[name] = path, _served(self._folder, path)
        return "Success"

    def _chosen(self, model):
        if model != BASE and model not in self.adapters:
            raise RefusedError(404, f"The model `{model}` does not exist.")
        return self.adapters.get(model, (None, self.base))

    def _chat(self, body):
        path, model = self._chosen(body["model"])
        model = self._prefix_cache.setdefault(
            json.dumps([body["model"], path, body["messages"]]), model
        )
        asked = body["messages"], body["max_tokens"], body.get("repetition_penalty", self._penalty)
        if (key := json.dumps(asked)) not in model.answers:
            model.answers[key] = complete(model, self.tokenizer, *asked)
        text, first = model.answers[key]
        top = [
            {"token": self.tokenizer.decode(number), "logprob": float(score)}
            for score, number in zip(*first.topk(body.get("top_logprobs", 0)), strict=True)
        ]
        logprobs = {"content": [{"top_logprobs": top}]} if body.get("logprobs") else None
        return {"choices": [{"message": {"content": text}, "logprobs": logprobs}]}


class Sglang(Vllm):
    """A name with no colon in it gets the base, and no load replaces another.

    A request for a name that was unloaded loads it again, from the path that it last had.
    """

    prefix, version = "", None
    is_busy = False
    """Under traffic, such a request follows each unload at once."""

    def model(self, name):
        return f"{BASE}:{name}"

    def refusal(self, status, message):
        return 400, {"success": False, "error_message": message, "loaded_adapters": None}

    def route(self, path, body):
        reply = super().route(path, body)
        if self.is_busy and path == "/unload_lora_adapter":
            with suppress(RefusedError):
                self._chosen(self.model(body["lora_name"]))
        return reply

    def _load(self, name, path, _):
        self._prefix_cache.clear()  # Its cache goes by an id that is new with each load.
        reply = super()._load(name, path, in_place=False)
        self._paths[name] = path
        return reply

    def _chosen(self, model):
        name = model.partition(":")[2]
        if name in self._paths and name not in self.adapters:
            self._load(name, self._paths[name], None)
        return super()._chosen(name or BASE)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, length = self.server, int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length) or "null")
        server.requests.append((self.path, body))
        try:
            if server.key and self.headers.get("Authorization") != f"Bearer {server.key}":
                raise RefusedError(401, f"Unauthorized: {self.headers.get('Authorization')}")
            with _ONE_AT_A_TIME:
                status, reply = server.interfere(self.path, body) or (
                    200,
                    server.route(self.path, body),
                )
        except RefusedError as refusal:
            status, reply = server.refusal(*refusal.args)
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Location", f"{server.url}/elsewhere")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST  # noqa: N815 - the name is http.server's.

    def log_message(self, *_):
        pass
