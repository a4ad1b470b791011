"""From a model of transformers to the folder that the engine runs. docs/llm.md defines it."""

import contextlib
import hashlib
import json
import mmap
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from firesteel._core import llm
from firesteel.llm import _export_causal, _export_embedding
from firesteel.llm._export_causal import Unfit

FORMAT = "firesteel-llm"
# What an export may replace.
OWN_FILES = {
    "model.json",
    "program.pt2",
    "weights.safetensors",
    "tokenizer.json",
    "chat_template.jinja",
    "packed",
}
SAMPLING_OPTIONS = ("temperature", "top_k", "top_p", "min_p")

PathName = str | os.PathLike[str]
Progress = Callable[[str], None]


def export(
    source: PathName,
    output: PathName,
    *,
    quantize: str | None = None,
    context_length: int | None = None,
    progress: Progress | None = None,
) -> None:
    """`source` is a folder or a name on the hub. Code that comes with a model is never run."""
    folder = Folder(output, quantize, context_length, progress)
    source = os.fspath(source)
    is_local = os.path.isdir(source)
    name = Path(source).resolve().name if is_local else source
    if is_local and not os.path.exists(os.path.join(source, "config.json")):
        raise ValueError(f"{source} holds no config.json, so it is no model of transformers")

    def find(file: str) -> str | None:
        try:
            path: str | None = transformers.utils.cached_file(source, file)
        except OSError:
            return None
        return path

    folder.progress(f"loading {name}")
    is_embedder = find("modules.json") is not None
    loader = transformers.AutoModel if is_embedder else transformers.AutoModelForCausalLM
    model, report = loader.from_pretrained(
        source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    # transformers fills those with random numbers. Pooling does not read an encoder's own pooler.
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
    if missing:
        raise ValueError(f"{name} lacks weights that {type(model).__name__} needs: {missing[0]}")
    tokenizer = None
    if any(map(find, ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt"))):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    else:
        folder.progress("no tokenizer is found, so the export will take and give only tokens")
    if is_embedder:
        folder.write_embedder(model, tokenizer, name, find)
    else:
        folder.write_causal(model, tokenizer, name)


def export_model(
    model: Any,
    output: PathName,
    *,
    tokenizer: Any = None,
    name: str | None = None,
    quantize: str | None = None,
    context_length: int | None = None,
    progress: Progress | None = None,
) -> None:
    """For a causal model that is already loaded. It is left as it was."""
    folder = Folder(output, quantize, context_length, progress)
    folder.write_causal(model, tokenizer, name or Path(output).resolve().name)


@contextlib.contextmanager
def naming(model: Any) -> Iterator[None]:
    """A model that does not fit fails somewhere in its own code or in PyTorch's, in any way."""
    try:
        with torch.no_grad():
            yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, Unfit) else f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot export this {type(model).__name__}: {cause}") from error


class Folder:
    """An export on its way to `output`, which is touched only once the new one has run."""

    def __init__(
        self,
        output: PathName,
        quantize: str | None,
        context_length: int | None,
        progress: Progress | None,
    ) -> None:
        if quantize not in (None, "int8", "int4"):
            raise ValueError(f"quantize is {quantize!r}, but must be 'int8' or 'int4'")
        if context_length is not None and context_length < 2:
            raise ValueError(f"context_length is {context_length}, but must be at least 2")
        self.output = Path(output).resolve()
        self.quantize = quantize
        self.context_length = context_length
        self.progress: Progress = progress or (lambda _: None)
        require_replaceable(self.output)

    def write_causal(self, model: Any, tokenizer: Any, name: str) -> None:
        with naming(model):
            self.progress("checking the model")
            step, context_length = _export_causal.make_step(model, self.context_length)
            self.progress("tracing")
            if self.quantize is None:
                keep_weights_narrow(step)
            program = _export_causal.trace(step)
            vocabulary = model.get_output_embeddings().weight.shape[0]
            settings = model.generation_config
            manifest = {
                "kind": "causal",
                "context_length": context_length,
                "vocabulary_size": vocabulary,
                "stop_tokens": stop_tokens(settings, tokenizer, vocabulary),
                "sampling": sampling_options(settings),
            }
            self.write(program, model, tokenizer, name, manifest)

    def write_embedder(
        self, model: Any, tokenizer: Any, name: str, find: _export_embedding.FindFile
    ) -> None:
        with naming(model):
            embedder = _export_embedding.make_embedder(model, find)
            settings = _export_embedding.read_settings(find, "sentence_bert_config.json")
            limits = (
                self.context_length or settings.get("max_seq_length"),
                getattr(tokenizer, "model_max_length", None),
                getattr(model.config, "max_position_embeddings", None),
            )
            context_length = min(limit for limit in limits if limit)
            self.progress("tracing")
            program = _export_embedding.trace(embedder, context_length)
            manifest = {
                "kind": "embedding",
                "context_length": context_length,
                "vocabulary_size": model.get_input_embeddings().weight.shape[0],
                "stop_tokens": [],
                "sampling": {},
                "embedding": {
                    "size": embedder(torch.ones(2, dtype=torch.long)).shape[1],
                    "pooling": "+".join(embedder.poolings),
                    "normalize": any(
                        isinstance(layer, _export_embedding.Normalize) for layer in embedder.head
                    ),
                    "lower_case": bool(settings.get("do_lower_case")),
                },
            }
            self.write(program, model, tokenizer, name, manifest)

    def write(
        self,
        program: torch.export.ExportedProgram,
        model: Any,
        tokenizer: Any,
        name: str,
        details: dict[str, Any],
    ) -> None:
        manifest = {
            "format": FORMAT,
            "version": llm.FORMAT_VERSION,
            "name": name,
            "architecture": type(model).__name__,
            "quantize": self.quantize,
            "parameters": sum(weight.numel() for weight in model.parameters()),
            **details,
            "special_tokens": special_tokens(tokenizer),
        }
        existed = self.output.exists()
        self.output.mkdir(parents=True, exist_ok=True)
        try:
            # Inside the folder, since that may be a mount point or the working directory.
            with tempfile.TemporaryDirectory(prefix=".export-", dir=self.output) as scratch:
                draft = Path(scratch, "new")
                draft.mkdir()
                write_tokenizer(tokenizer, draft)
                self.write_program(program, Path(scratch, "program.pt2"), draft)
                manifest["weights_sha256"] = digest_of(draft / "weights.safetensors")
                (draft / "model.json").write_text(json.dumps(manifest, indent=2) + "\n")
                self.progress("compiling")
                try_out(draft)
                replace_files(self.output, draft, Path(scratch, "old"))
        finally:
            if not existed and not any(self.output.iterdir()):
                self.output.rmdir()

    def write_program(
        self, program: torch.export.ExportedProgram, whole: Path, draft: Path
    ) -> None:
        self.progress("rounding the weights" if self.quantize else "writing the weights")
        for node in program.graph.nodes:
            # It names this machine's files, and is slow to read.
            node.meta.pop("stack_trace", None)
        torch.export.save(program, whole)
        llm.write_weights(os.fsencode(whole), os.fsencode(draft), self.quantize or "")
        with (
            zipfile.ZipFile(whole) as source,
            zipfile.ZipFile(draft / "program.pt2", "w", zipfile.ZIP_DEFLATED) as target,
        ):
            for entry in source.namelist():
                if "/data/" not in entry or entry.endswith(".json"):
                    target.writestr(entry, source.read(entry))
        whole.unlink()


def digest_of(path: Path) -> str:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        return hashlib.sha256(mapped).hexdigest()


def require_replaceable(output: Path) -> None:
    if not output.exists():
        return
    if not output.is_dir():
        raise ValueError(f"{output} is a file, and the output must be a folder")
    if all(path.name.startswith(".export-") for path in output.iterdir()):
        return
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if json.loads((output / "model.json").read_bytes()).get("format") == FORMAT:
            return
    raise ValueError(f"{output} is neither empty nor an earlier export. Choose another folder")


def replace_files(output: Path, draft: Path, old: Path) -> None:
    """Engines that run from the old files keep them. model.json goes first and comes last, so none
    starts on a mixture."""
    old.mkdir()
    order = sorted(OWN_FILES, key=lambda name: name != "model.json")
    for origin, destination, names in ((output, old, order), (draft, output, order[::-1])):
        for name in names:
            if (origin / name).exists():
                (origin / name).rename(destination / name)


def try_out(folder: Path) -> None:
    """This also leaves the machine code and the packed weights for the first start."""
    engine = llm.Engine(os.fsencode(folder))
    try:
        if engine.kind == "embedding":
            engine.embed([[0]])
        elif error := engine.submit([0], max_new_tokens=1).read(to_end=True).error:
            raise Unfit(error)
    finally:
        engine.close()


class Widen(torch.nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


def keep_weights_narrow(module: torch.nn.Module) -> None:
    """Most checkpoints have 16 bits. Kernels widen such weights as they read them, which gives the
    results of float32 for half the memory traffic."""
    narrowed: dict[torch.Tensor, torch.nn.Parameter | None] = {}
    for owner in list(module.modules()):
        for name, weight in list(owner.named_parameters(recurse=False)):
            if weight.dim() < 2:
                continue
            if weight not in narrowed:
                forms = (weight.to(dtype) for dtype in (torch.bfloat16, torch.float16))
                exact = (torch.nn.Parameter(x) for x in forms if torch.equal(x.float(), weight))
                narrowed[weight] = next(exact, None)
            if narrowed[weight] is not None:
                setattr(owner, name, narrowed[weight])
                torch.nn.utils.parametrize.register_parametrization(
                    owner, name, Widen(), unsafe=True
                )


def write_tokenizer(tokenizer: Any, folder: Path) -> None:
    if tokenizer is None:
        return
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        raise Unfit(f"its {type(tokenizer).__name__} has no form as tokenizer.json")
    plain = type(backend).from_str(backend.to_str())
    plain.no_padding()
    plain.no_truncation()
    plain.save(str(folder / "tokenizer.json"), pretty=False)
    template = tokenizer.chat_template
    if isinstance(template, dict):
        template = template.get("default")
    if template:
        (folder / "chat_template.jinja").write_bytes(template.encode())


def special_tokens(tokenizer: Any) -> dict[str, str]:
    tokens = {} if tokenizer is None else tokenizer.special_tokens_map
    return {name: token for name, token in tokens.items() if isinstance(token, str)}


def stop_tokens(settings: Any, tokenizer: Any, vocabulary: int) -> list[int]:
    stated = settings.eos_token_id
    tokens = [*stated] if isinstance(stated, list | tuple) else [stated]
    # A chat model's template ends turns with this one, which its configuration may lack.
    tokens.append(getattr(tokenizer, "eos_token_id", None))
    return sorted({token for token in tokens if token is not None and 0 <= token < vocabulary})


def sampling_options(settings: Any) -> dict[str, float]:
    names = ("repetition_penalty", *(SAMPLING_OPTIONS if settings.do_sample else ()))
    return {name: value for name in names if (value := getattr(settings, name, None)) is not None}
