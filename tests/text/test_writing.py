"""Chats, the folder's defaults, and text that comes piece by piece."""

import pickle
from unittest import mock

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import jitnet as jn
from jitnet.serving.session import Streams
from tests.formats.huggingface.tiny import PLACES, WIDTH
from tests.text.folders import BYTES, byte_pieces, decoder, greedy, reciter, spelt, write_json

CHAT = [{"role": "user", "content": "hi"}]
ASKED = spelt(["<s>", *"u:hi", "</s>", *"Ċa:"])
GENERATION = "generation_config.json"


def test_greedy_text(tmp_path):
    model, writer = decoder(tmp_path, tie_word_embeddings=False), jn.TextModel(tmp_path)
    right = [greedy(model, [0, *spelt(text)], 3) for text in ("cat", "b")]
    right.append(greedy(model, ASKED, 3))
    assert len(set(right)) == 3
    assert writer.generate(["cat", "b", CHAT], 3) == right
    assert writer.generate("cat", 3) == "".join(writer.stream("cat", 3)) == right[0]
    assert pickle.loads(pickle.dumps(writer)).generate(CHAT, 3) == right[2]
    assert (writer.generate([]), writer.generate("cat", 0)) == ([], "")


def test_a_chat_has_its_start_id_once(tmp_path):
    decoder(tmp_path)
    writer, answered = jn.TextModel(tmp_path), [*CHAT, {"role": "assistant", "content": "b"}]
    assert writer.ids(CHAT)["input_ids"] == ASKED
    assert writer.ids([answered])[0]["input_ids"] == ASKED + spelt(["b", "</s>", "Ċ"])


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def lessons(folder, chats, **options):
    """Return each example's text, with a dot for each id that does not count."""
    model = decoder(folder, **options)
    model.config["n_positions"] = 30
    model.tensors["transformer.wpe.weight"] = np.zeros((30, WIDTH), np.float32)
    model.write(folder)
    x, y, mask = jn.TextModel(folder).examples(chats)
    assert all(ids[0] == 0 and ids[1:] == then[:-1] for ids, then in zip(x, y, strict=True))
    rows = (zip(*row, strict=True) for row in zip(y, mask, strict=True))
    return ["".join(BYTES[each] if counts else "." for each, counts in row) for row in rows]


def test_examples_count_only_the_answers(tmp_path):
    chats = [turns("hi", "b"), turns("a", "cd", "e", "l", "t"), "cat"]
    assert lessons(tmp_path, chats) == ["........b</s>", ".......cd</s>........l</s>", "cat"]


def test_a_template_that_drops_old_answers_gives_an_example_for_each(tmp_path):
    template = "<s>{% for m in messages if m.role == 'user' %}{{ m.content }}:{% endfor %}"
    template += "{% if not add_generation_prompt %}{{ messages[-1].content }}{% endif %}"
    assert lessons(tmp_path, turns("a", "b", "c", "d"), template=template) == ["..b", "....d"]


@pytest.mark.parametrize(
    ("chat", "message"),
    [
        (CHAT, "nothing to learn"),
        ([*CHAT, "b"], "Message 1 must be a dict"),
        ("", "nothing to learn"),
        (turns("a", "b" * 30), "at most 30"),
    ],
)
def test_a_bad_example_is_named(tmp_path, chat, message):
    with pytest.raises(ValueError, match=rf"chats\[1\]: .*{message}"):
        lessons(tmp_path, ["cat", chat])


def test_where_a_template_may_be(tmp_path):
    several = [{"name": "tool_use", "template": "b"}, {"name": "default", "template": "c"}]
    decoder(tmp_path, template=several)
    assert jn.TextModel(tmp_path).ids(CHAT)["input_ids"] == spelt("c")
    template = "{% for m in messages %}{% generation %}d{% endgeneration %}{% break %}{% endfor %}"
    template += "{{ ('é' | tojson)[1] }}{{ strftime_now('e') }}{% if tools is none %}a{% endif %}"
    (tmp_path / "chat_template.jinja").write_text(template, encoding="utf-8")
    assert jn.TextModel(tmp_path).ids(CHAT * 2)["input_ids"] == spelt("dÃ©ea")


def test_a_message_is_never_a_template(tmp_path):
    decoder(tmp_path, template="{{ messages[0].content }}")
    chat = [{"role": "user", "content": "{{'a'*3}}{%set b%}"}]
    assert jn.TextModel(tmp_path).ids(chat)["input_ids"] == spelt("asetĠb")  # it has no braces


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ raise_exception('Roles must alternate') }}", "fails on these messages: Roles must"),
        ("a\n{% if %}", "damaged at line 2"),
        (None, "no chat template, so give its prompt as one text"),
    ],
)
def test_a_template_that_fails(tmp_path, template, message):
    decoder(tmp_path, template=template)
    with pytest.raises(ValueError, match=message):
        jn.TextModel(tmp_path).stream(CHAT)


def test_a_character_that_spans_several_ids(tmp_path):
    reciter(tmp_path, [*"aÃ©ðŁĻĤb", "</s>", "c"], eos_token_id=1)
    writer = jn.TextModel(tmp_path)
    assert list(writer.stream("a")) == ["é", "🙂", "b"]
    assert "".join(writer.stream("a", 4)) == writer.generate("a", 4) == "é\N{REPLACEMENT CHARACTER}"


def test_each_text_stops_at_any_of_the_folders_end_ids(tmp_path):
    reciter(tmp_path, [*"abc", "</s>", *"de", "<eot>", *"hi"], eos_token_id=1)
    write_json(tmp_path / GENERATION, {"eos_token_id": [1, 2]})
    writer = jn.TextModel(tmp_path)
    assert writer.generate(["a", "d", "c"]) == ["bc", "e", ""]
    assert writer.generate("a", 8, stop=()) == "bcdehi"
    assert writer.generate("a", stop=spelt("e")) == "bcd"


def test_a_word_keeps_the_space_before_it(tmp_path):
    reciter(tmp_path, "abc", template="a")
    tokenizer = Tokenizer(models.WordLevel({f"▁{piece}": n for n, piece in enumerate(BYTES)}))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    writer = jn.TextModel(tmp_path)
    assert list(writer.stream("a", 2)) == [" b", " c"]
    assert writer.generate(["a", CHAT], 2) == [" b c", "b c"]


def test_the_models_length_ends_a_text_and_refuses_a_prompt(tmp_path):
    reciter(tmp_path, "aba")
    writer = jn.TextModel(tmp_path)
    assert writer.generate(["a" * (PLACES - 1), "a" * (PLACES - 3)]) == ["b", "bab"]
    with pytest.raises(ValueError, match=r"has 12 ids, but this model takes at most 11\. Shorten"):
        writer.stream("a" * PLACES)


def test_a_text_that_has_filled_the_model_is_fed_no_more(tmp_path):
    reciter(tmp_path, "aba")
    with mock.patch.object(
        Streams, "feed_ids", autospec=True, side_effect=Streams.feed_ids
    ) as feed:
        jn.TextModel(tmp_path).generate(["a" * (PLACES - 1), "a" * (PLACES - 3)])
    fed = [list(map(len, call.args[1])) for call in feed.call_args_list]
    assert fed == [[PLACES, PLACES - 2], [1], [1]]


def test_the_folders_sampling(tmp_path):
    model = decoder(tmp_path, tie_word_embeddings=False)
    predictor, ids = jn.Predictor(tmp_path), [0, *spelt("b")]

    def drawn(**options):
        prompts = [ids] * 4
        texts = jn.generate(predictor, prompts, 8, seed=1, **options)
        return [byte_pieces().decode(text.tolist()) for text in texts]

    stated = {"temperature": 1.5, "top_k": 6, "top_p": 0.9, "repetition_penalty": 1.7}
    write_json(tmp_path / GENERATION, stated | {"do_sample": True})
    writer = jn.TextModel(tmp_path)
    assert writer.generate(["b"] * 4, 8, seed=1) == drawn(**stated) != drawn()
    assert writer.generate(["b"] * 4, 8, seed=1, top_k=2) == drawn(**stated | {"top_k": 2})
    assert writer.generate("b", 8, temperature=0) == greedy(model, ids, 8, 1.7)

    write_json(tmp_path / GENERATION, stated)
    writer = jn.TextModel(tmp_path)
    assert writer.generate("b", 8) == greedy(model, ids, 8, 1.7) != greedy(model, ids, 8)
    assert writer.generate(["b"] * 4, 8, seed=1, top_p=0.9) == drawn(**stated)


def test_settings_that_would_change_the_text_are_refused(tmp_path):
    model = decoder(tmp_path, no_repeat_ngram_size=3)
    with pytest.raises(jn.FormatError, match=r"config\.json: no_repeat_ngram_size = 3 is not"):
        jn.TextModel(tmp_path)
    write_json(tmp_path / GENERATION, {"min_p": 0.1, "num_beams": 1, "suppress_tokens": []})
    writer = jn.TextModel(tmp_path)
    assert writer.generate("b", 3) == greedy(model, [0, *spelt("b")], 3)
    with pytest.raises(ValueError, match=r"min_p = 0\.1 is not supported"):
        writer.generate("b", temperature=1)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "The prompt is empty"),
        (CHAT[0], {}, "put this one in a list"),
        ([{"role": "user", "text": "a"}], {}, "Message 0 must be a dict with a 'role' and a"),
        ([*CHAT, "a"], {}, "Message 1 must be a dict"),
        ([{"role": "user", "content": None}], {}, "Message 0's content must be a str"),
        ([3, 4], {}, r"prompt\[0\] must be a str, got 3"),
        (["a", "b"], {}, "For a list of them, use generate"),
        ("a", {"max_new_tokens": 3}, "no option 'max_new_tokens'; the options are steps"),
        ("a", {"temperature": -1}, "temperature"),
        ("a", {"steps": 1.5}, "steps"),
    ],
)
def test_a_bad_request_fails_before_anything_is_streamed(tmp_path, prompt, options, message):
    decoder(tmp_path, start=False)
    with pytest.raises((TypeError, ValueError), match=message):
        jn.TextModel(tmp_path).stream(prompt, **options)
