"""From text to a pretrained model's answer. It is imported when `jn.TextModel` is first used."""

from jitnet.text.model import TextModel

__all__ = ["TextModel"]
