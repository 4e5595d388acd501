import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoProcessor

from hf_d2v import build_processor
from hf_d2v.data.processors import make_feature_extractor
from hf_d2v.data.vocabulary import Alphabet, TextRules, make_processor


@given(st.text(min_size=1, max_size=12).map(lambda text: " ".join(text.split())))
@example("a|b | ▁ ||")
@example("<pad> <unk> HELLO , 안녕 你好 n't")
def test_any_text_survives_saving_and_both_decoders(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("processor")
    build_processor([text]).save_pretrained(folder)
    tokenizer = AutoProcessor.from_pretrained(folder).tokenizer
    alphabet = Alphabet(tokenizer)
    labels = alphabet.encode(text)
    assert labels == tokenizer(text).input_ids and len(labels) == len(text)
    frames = [i for label in labels for i in (label, label, tokenizer.pad_token_id)]
    assert alphabet.decode(frames) == tokenizer.decode(frames) == alphabet.spell([*labels, -100]) == text


@pytest.mark.parametrize("symbols", ["_?|HELO", "HELO|?_", "_<>?|HELO"])
def test_the_blank_may_stand_anywhere(symbols):
    names = [{"_": "<pad>", "?": "<unk>", "<": "<s>", ">": "</s>"}.get(symbol, symbol) for symbol in symbols]
    tokenizer = make_processor(names, make_feature_extractor(16_000), "|").tokenizer
    tokenizer.pad_token = "<pad>"
    assert Alphabet(tokenizer).decode([symbols.index(symbol) for symbol in "HHEL_LO_|"]) == "HELLO"


def test_text_stays_as_typed_unless_asked():
    text = " Don’t  re-do it,\tÉva! 'OK'。"
    assert TextRules()(text) == "Don’t re-do it, Éva! 'OK'。"
    assert TextRules("lower", remove_punctuation=True)(text) == "don't re do it éva ok"
