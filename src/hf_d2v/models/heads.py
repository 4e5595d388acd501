"""The heads that an encoder can have."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Head:
    """What the rest of the package knows of one kind of head."""

    title: str  # in messages
    auto_classes: tuple[str, ...]  # of transformers, which load a model with this head
    modules: tuple[str, ...] = ()  # beside the encoder. A checkpoint is known to have this head by the first
    output_layers: tuple[str, ...] = ()  # those with a row for each character or label. Only fine-tuning has any
    pipeline_tag: str | None = None  # on the Hub, unless it depends on the modality


SPEECH_RECOGNITION = "automatic-speech-recognition"
# By a recipe's `head`. A speller's model may have a CTC head too, so it is listed first.
HEADS = {
    "seq2seq": Head(
        "speller",
        ("AutoModelForSpeechSeq2Seq",),
        modules=("speller", "lm_head"),
        output_layers=("speller.embedding", "speller.output", "lm_head"),
        pipeline_tag=SPEECH_RECOGNITION,
    ),
    "ctc": Head(
        "CTC head",
        ("AutoModelForCTC",),
        modules=("lm_head",),
        output_layers=("lm_head",),
        pipeline_tag=SPEECH_RECOGNITION,
    ),
    "classifier": Head(
        "classification head",
        ("AutoModelForAudioClassification", "AutoModelForImageClassification", "AutoModelForSequenceClassification"),
        modules=("classifier", "classifier_norm", "projector", "attention", "layer_weights"),
        output_layers=("classifier", "attention"),
    ),
    "pretraining": Head("prediction head", ("AutoModelForPreTraining",), modules=("predictor", "teacher")),
    "encoder": Head("bare encoder", ("AutoModel",)),
}
RECOGNISERS = tuple(name for name, head in HEADS.items() if head.pipeline_tag == SPEECH_RECOGNITION)
