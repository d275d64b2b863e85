"""Reading Hugging Face folders of the BERT and GPT-2 families."""

from jitnet.formats.huggingface.folder import folder_of
from jitnet.formats.huggingface.reader import read

__all__ = ["folder_of", "read"]
