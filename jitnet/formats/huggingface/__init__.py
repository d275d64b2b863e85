"""Reading the folders of Hugging Face's language models."""

from jitnet.formats.huggingface.folder import folder_of
from jitnet.formats.huggingface.reader import opened

__all__ = ["folder_of", "opened"]
