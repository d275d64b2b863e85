"""Which id is padding.

transformers is given a mask, so a wrong pad_token_id does it no harm, and some models have one.
A net strips that id from its input, so it must be the one that the tokenizer pads with.
"""

from jitnet.formats.huggingface.config import Config
from jitnet.formats.huggingface.folder import has, read_json
from jitnet.formats.reading import field
from jitnet.support import arguments, blaming

TOKENIZER = "tokenizer.json"
PAD_TOKENS = "[pad]", "<pad>"
XLM_ROBERTA_IDS = 250_002, 250_037  # its vocabulary, and as multilingual MiniLM extends it
ROBERTA_PAD = 1


def pad_of(folder: str, config: Config) -> int | None:
    if config.family.is_decoder:
        return config.pad
    pad = _pad_of_tokenizer(folder, config) if has(folder, TOKENIZER) else _usual_pad(config)
    if config.family.places_follow_pad and pad != config.pad:
        raise ValueError(
            f"config.json: places are counted from pad_token_id = {config.pad}, "
            "which is not the id that its tokenizer pads with."
        )
    return pad


def _usual_pad(config: Config) -> int | None:
    borrows_vocabulary = "Roberta" in config.tokenizer_class or config.ids in XLM_ROBERTA_IDS
    return ROBERTA_PAD if borrows_vocabulary and config.pad == 0 else config.pad


def _pad_of_tokenizer(folder: str, config: Config) -> int | None:
    tokenizer = read_json(folder, TOKENIZER)
    with blaming(TOKENIZER):
        added = field(tokenizer, "added_tokens", list, [])
        tokens = {field(token, "id", int): field(token, "content", str) for token in added}
        pads = [number for number, text in tokens.items() if text.lower() in PAD_TOKENS]
        if padding := field(tokenizer, "padding", dict, None):
            number = field(padding, "pad_id", int)
            if tokens.get(number) == field(padding, "pad_token", str):
                pads.append(number)
        if config.pad in pads:
            return config.pad
        if pads:
            return arguments.whole(pads[0], "its padding id", least=0, most=config.ids - 1)
    return None if config.pad in tokens else config.pad
