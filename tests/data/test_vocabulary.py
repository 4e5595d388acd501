import json
import unicodedata

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoProcessor, Wav2Vec2CTCTokenizer, Wav2Vec2Processor

import hf_d2v
from hf_d2v import build_processor
from hf_d2v.data.processors import make_feature_extractor
from hf_d2v.data.text.vocabulary import Alphabet, TextRules, extend_processor, make_processor, stock_processor


def taught(text, processor=None, **rules):
    """The text that a model's labels spell."""
    processor = processor or build_processor([text], **rules)
    batch = hf_d2v.D2VDataCollatorForCTC(processor)([{"input_values": np.zeros(400, np.float32), "text": text}])
    return processor.tokenizer.decode(batch["labels"][0], group_tokens=False)


@given(st.text(min_size=1, max_size=12).map(lambda text: unicodedata.normalize("NFC", " ".join(text.split()))))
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
    assert tokenizer.batch_decode([frames], skip_special_tokens=True) == [text]


@pytest.mark.parametrize("symbols", ["_?|HELO", "HELO|?_", "_<>?|HELO"])
def test_the_blank_may_stand_anywhere(symbols):
    names = [{"_": "<pad>", "?": "<unk>", "<": "<s>", ">": "</s>"}.get(symbol, symbol) for symbol in symbols]
    tokenizer = make_processor(names, make_feature_extractor(16_000), "|", pad_token="<pad>").tokenizer
    assert Alphabet(tokenizer).decode([symbols.index(symbol) for symbol in "HHEL_LO_|"]) == "HELLO"


def test_skipped_tokens_keep_doubled_letters_and_offsets():
    tokenizer = build_processor(["BOOK A"]).tokenizer
    frames = tokenizer.convert_tokens_to_ids(["<pad>", "B", "O", "<unk>", "O", "K", "|", "<pad>", "A"])
    decoded = tokenizer.decode(frames, skip_special_tokens=True, output_word_offsets=True)
    assert decoded.text == "BOOK A"
    assert [word["start_offset"] for word in decoded.word_offsets] == [1, 8]


def test_text_stays_as_typed_unless_asked():
    text = " Don’t  re-do it,\tÉva! 'OK'。"
    assert taught(text) == "Don’t re-do it, Éva! 'OK'。"
    assert taught(text, text_case="lower", remove_punctuation=True) == "don't re do it éva ok"


@pytest.mark.parametrize(
    ("language", "case", "text", "expected"),
    [
        ("tr", "lower", "ILIK İÇECEK, MİLLÎ", "ılık içecek, millî"),
        ("tr_tr", "upper", "ılık içecek, millî", "ILIK İÇECEK, MİLLÎ"),
        ("az-Latn", "lower", "I\u0307KI\u0307 QIZ", "iki qız"),
        ("en", "lower", "In İstanbul", "in istanbul"),
        ("el", "upper", "Μάιος ή Ιούνιος, ταΐζω", "ΜΑΪΟΣ Ή ΙΟΥΝΙΟΣ, ΤΑΪΖΩ"),
        (None, "lower", "ΟΔΟΣ ΣΟΦΙΑΣ", "οδος σοφιας"),
        ("lt", "lower", "ÌR Į", "i\u0307\u0300r į"),
        ("lt", "upper", "i\u0307\u0300r į", "ÌR Į"),
        ("hy", "upper", "Երևան", "ԵՐԵՎԱՆ"),
        (None, "lower", "J\u030c", "ǰ"),
    ],
)
def test_letter_case_follows_the_language(language, case, text, expected):
    assert taught(text, text_case=case, language=language) == expected


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"text_case": "lower"}, "as in --language tr"),
        ({"text_case": "Lower"}, "one of keep, lower, upper"),
        ({"language": "Turkish"}, "BCP 47"),
    ],
)
def test_unclear_rules_are_refused(rules, message):
    with pytest.raises(hf_d2v.UserError, match=message):
        build_processor(["sıcak", "Irmak"], **rules)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        (None, "yes,no and/or—never (ever)…", "yes no and or never ever"),
        (None, "It costs 3.50, not 10,000.", "It costs 3.50 not 10,000"),
        (None, "‘so‘z’ п’ять ọ̀'ka", "so'z п'ять ọ̀'ka"),
        ("uz", "tog‘, bog‘.", "tog' bog'"),
        ("haw", "‘āina, Hawai‘i", "'āina Hawai'i"),
        ("af", "'n Hond sê 'nee'.", "'n Hond sê nee"),
        (None, "un po' di, 'sì' e ‘no’", "un po' di sì e no"),
        (None, "απ’ το K'iche'.", "απ' το K'iche'"),
        (None, "'Go,' he said, 'it's late.'", "Go he said it's late"),
        ("en", "'It goes on", "It goes on"),
        ("ha", "'Yan ƙasa", "'Yan ƙasa"),
        ("nl", "’s Avonds, zei ‘hij’.", "'s Avonds zei hij"),
        (None, "don´t o`zbek ``so''", "don't o'zbek so"),
        (None, "ठीक है| चलो |", "ठीक है चलो"),
        (None, "好～走吧", "好走吧"),
        (None, "R&D is 5 %, or %5 & more. %", "R&D is 5 % or %5 & more"),
        (None, "col·legi.", "col·legi"),
        (None, "ג׳ירפה, צה״ל וכו' 'כן'.\u200f \u200e", "ג׳ירפה צה״ל וכו' כן"),
        (None, "Ինչո՞ւ։", "Ինչու"),
        (None, "እንዴት፡ነህ፧", "እንዴት ነህ"),
        (None, "བོད་སྐད།", "བོད་སྐད"),
        (None, "می\u200cروم، \u200c خانه؟", "می\u200cروم خانه"),
        (None, "क्या हुआ? ठीक।", "क्या हुआ ठीक"),
        (None, "他说：“好，走吧。”", "他说好走吧"),
        (None, "コーヒー、ください。", "コーヒーください"),
        (None, "‘사과’를 샀다.", "사과를 샀다"),
        (None, "ไป กทม. วันนี้", "ไป กทม วันนี้"),
        (None, "Sil\xadbe", "Silbe"),
    ],
)
def test_removing_punctuation_keeps_spelling_and_words(language, text, expected):
    assert taught(text, remove_punctuation=True, language=language) == expected


@given(st.text("ab '’,", max_size=14), st.sampled_from([None, "ha"]))
def test_a_model_that_writes_what_it_was_taught_is_taught_the_same_again(text, language):
    rules = TextRules(remove_punctuation=True, language=language)
    assert rules(rules(text)) == rules(text)


def test_a_tokenizer_of_version_0_3_keeps_the_rules_that_it_was_trained_under(tmp_path):
    build_processor(["abcd"]).save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    settings["text_rules"] = {"text_case": "lower", "remove_punctuation": True, "text_units": "characters"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert taught("A‘b,c-d", AutoProcessor.from_pretrained(tmp_path)) == "abc d"


@pytest.mark.parametrize("do_lower_case", [False, True])
def test_new_characters_follow_the_known_ids(do_lower_case, tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"A": 0, "B": 1, "|": 2, "[UNK]": 3, "[PAD]": 4}))
    tokenizer = Wav2Vec2CTCTokenizer(
        str(tmp_path / "vocab.json"), pad_token="[PAD]", unk_token="[UNK]", do_lower_case=do_lower_case
    )
    known = Wav2Vec2Processor(make_feature_extractor(16_000), tokenizer)
    rules = TextRules("lower" if do_lower_case else "upper")
    assert extend_processor(known, ["ab ba"], rules) is known

    extend_processor(known, ["ab ç|"], rules).save_pretrained(tmp_path / "extended")
    extended = AutoProcessor.from_pretrained(tmp_path / "extended").tokenizer
    assert extended(rules("ab |ç")).input_ids == [0, 1, 2, 7, 8]  # <s> and </s> are 5 and 6
    assert (extended.pad_token_id, extended.unk_token_id, len(extended)) == (4, 3, 9)


def test_the_stock_tokenizer_stands_in_where_it_can():
    ours = build_processor(["ab c"], text_case="lower")
    stock = stock_processor(ours).tokenizer
    assert type(stock) is Wav2Vec2CTCTokenizer
    assert (stock.get_vocab(), TextRules.of(stock)) == (ours.tokenizer.get_vocab(), TextRules("lower"))
    assert type(stock_processor(build_processor(["a|b"])).tokenizer) is not Wav2Vec2CTCTokenizer
