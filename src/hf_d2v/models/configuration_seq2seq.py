"""The config of a recogniser with an attention decoder."""

from .configuration import document_fields
from .configuration_audio import D2VAudioConfig


@document_fields
class D2VAudioSeq2SeqConfig(D2VAudioConfig):
    """The config of a recogniser with an attention decoder, the "speller" of Listen, Attend and Spell.

    Args:
        speller_size: The width of the attention decoder's LSTM.
        speller_layers: The number of layers in the attention decoder's LSTM.
        speller_dropout: Dropout in the attention decoder.
        location_channels: The number of filters over the attention weights of the step before.
        location_kernel_size: The kernel size of the filters over the attention weights.
        ctc_weight: CTC's share of the loss, and of the score in beam search. 0 leaves the CTC head out.
        label_smoothing: The smoothing of the attention decoder's targets.
        beam_width: The default number of beams, which `--num_beams` replaces.
    """

    # A type of its own, or a pipeline would load such a model as CTC and drop its decoder.
    model_type = "d2v-audio-seq2seq"
    code_module = "modeling_seq2seq"
    auto_models = {"AutoModelForSpeechSeq2Seq": "D2VAudioForSpeechSeq2Seq"}

    speller_size: int = 192
    speller_layers: int = 1
    speller_dropout: float = 0.1
    location_channels: int = 10
    location_kernel_size: int = 31
    ctc_weight: float = 0.3
    label_smoothing: float = 0.1
    beam_width: int = 5

    def check_fields(self) -> None:
        super().check_fields()
        if not (0 <= self.ctc_weight < 1 and 0 <= self.label_smoothing < 1):
            raise ValueError("ctc_weight and label_smoothing must be from 0 to below 1")
        if min(self.speller_layers, self.location_channels, self.beam_width) < 1:
            raise ValueError("speller_layers, location_channels and beam_width must be at least 1")
        if self.location_kernel_size % 2 != 1:
            raise ValueError("location_kernel_size must be odd")

    @property
    def longest_seconds(self) -> float:
        """A little over the training clips' length, since an attention decoder fails on much longer recordings."""
        return 1.25 * self.window_seconds if self.window_seconds else super().longest_seconds
