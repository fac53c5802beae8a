"""Finding a pose model's file from a path or a Hugging Face reference."""

import os
import re
from pathlib import Path

from gaitsdk.errors import ModelError

_HUB_PREFIX = "hf://"
_HUB_REFERENCE = re.compile(r"hf://(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<file>.+))?")
_DEFAULT_HUB_FILE = "onnx/model.onnx"


def locate_model_file(reference: str | os.PathLike[str], *, allow_download: bool) -> tuple[Path, str]:
    """Return the local file of `reference`, and the location to record for it.

    Raises:
        ModelError: The reference is malformed, or its file is not cached and cannot be downloaded.
    """
    text = os.fspath(reference)
    if not text.startswith(_HUB_PREFIX):
        path = Path(text).expanduser().absolute()
        return path, str(path)
    match = _HUB_REFERENCE.fullmatch(text)
    if match is None:
        raise ModelError(f"{text!r} is not of the form hf://OWNER/REPOSITORY[@REVISION][/FILE.onnx].")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise ModelError(f"{text!r} needs huggingface-hub, which the [video] extra installs.") from None
    repository, revision, file_name = match["repo"], match["revision"], match["file"] or _DEFAULT_HUB_FILE
    # A cached file is used without any request, so the model does not change under a gallery.
    cached_path = try_to_load_from_cache(repository, file_name, revision=revision)
    if isinstance(cached_path, str):
        return Path(cached_path), text
    if not allow_download:
        raise ModelError(
            f"The gallery's pose model {text!r} is not on this machine.",
            parameter="pose_model",
            value=text,
            remedy="Pass {} to download it.",
        )
    try:
        return Path(hf_hub_download(repository, file_name, revision=revision)), text
    except Exception as error:  # The client's and its HTTP library's errors share no narrower base.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Cannot download {file_name!r} from {repository!r} on Hugging Face: {cause}"
        ) from None
