"""From a model's name to a folder in the hub's cache, with only the files that TextModel reads."""

import os
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from jitnet.formats.huggingface import folder as files
from jitnet.formats.huggingface.reader import family_of
from jitnet.formats.reading import Path, as_path, refusing
from jitnet.support.extras import require
from jitnet.text import modules

MODEL_FILES = (
    *(files.CONFIG, files.INDEX, files.GENERATION),
    *(*files.TOKENIZER_FILES, *files.TRANSFORMER_SETTINGS),
)
FIRST_FILES = files.CONFIG, files.MODULES, files.MODEL_SETTINGS, files.ADAPTER
DENIED = 401, 403, 404


class NoProgress(tqdm):  # type: ignore[type-arg]
    """Small files come too quickly for a bar."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options.pop("name", None)
        options["disable"] = True
        super().__init__(*args, **options)


def local_folder(source: Path) -> str:
    """Return the folder that `source` is, or else download the model that it names."""
    name = as_path(source)
    if folder := files.folder_of(name):
        return folder
    if os.path.exists(name):
        raise NotADirectoryError(
            f"{name} is a file, but TextModel takes a Hugging Face folder, which has the "
            "tokenizer too. For a single file, use jn.Predictor."
        )
    if not isinstance(source, str) or name.startswith((".", "~")) or os.path.isabs(name):
        raise FileNotFoundError(f"There is no folder {name}.")
    download = Download(name)
    with refusing(name):
        download.complete()
    return download.folder


class Download:
    """Each round of files says which the next one needs. All come from one revision."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.folder = self._snapshot(FIRST_FILES, tqdm_class=NoProgress)

    def complete(self) -> None:
        own, *further = [module.path for module in modules.listed(self.folder)] or [""]
        self._add([own], [files.CONFIG])
        inner = files.transformer_folder(self.folder, [])
        family_of(files.read_json(inner, files.CONFIG))  # refuse it before its weights come
        self._add([own], MODEL_FILES)
        if not files.has(inner, files.TOKENIZER):
            self._add([own], files.VOCABULARY_FILES)
        self._add(further, [files.CONFIG, files.WEIGHTS])
        weights = files.weight_files(inner) if files.has(inner, files.INDEX) else [files.WEIGHTS]
        self._add([own], weights, progress=None)
        if not files.has(inner, weights[0]):
            raise ValueError(
                f"it has no {weights[0]}, and pickled weights are never opened. Load the model in "
                "transformers, write it with save_pretrained, and give TextModel that folder."
            )

    def _add(self, paths: list[str], names: Iterable[str], progress: Any = NoProgress) -> None:
        wanted = (f"{path}/{name}".lstrip("/") for path in paths for name in names)
        if missing := [name for name in wanted if not files.has(self.folder, name)]:
            # config.json is always there, and spares a warning that no file matched.
            patterns = [*missing, files.CONFIG]
            self._snapshot(patterns, revision=os.path.basename(self.folder), tqdm_class=progress)

    def _snapshot(self, names: Iterable[str], **options: Any) -> str:
        hub, errors = require("huggingface_hub", "text"), require("huggingface_hub.errors", "text")
        try:
            return str(hub.snapshot_download(self._name, allow_patterns=list(names), **options))
        except errors.HFValidationError:
            raise FileNotFoundError(f"There is no folder {self._name}.") from None
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            raise _explained(self._name, error, errors.GatedRepoError) from error


def _explained(name: str, error: BaseException, gated: type) -> OSError:
    if isinstance(error, gated):
        return PermissionError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, and then run "
            "`hf auth login`."
        )
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    if any(getattr(response, "status_code", None) in DENIED for response in responses):
        return FileNotFoundError(
            f"{name!r} is neither a folder nor a model that the Hugging Face hub will give you. "
            "Check its spelling, as in 'sentence-transformers/all-MiniLM-L6-v2'. For a private "
            "model, run `hf auth login`."
        )
    return ConnectionError(
        f"{name!r} is no folder, nor is all of it in the cache, and the Hugging Face hub cannot be "
        "reached. Connect once, with HF_HUB_OFFLINE unset, or give the path of a copy."
    )
