"""Reading and writing the folders of Hugging Face's language models."""

from jitnet.formats.huggingface.folder import folder_of
from jitnet.formats.huggingface.reader import opened
from jitnet.formats.huggingface.writer import kept_by, write

__all__ = ["folder_of", "kept_by", "opened", "write"]
