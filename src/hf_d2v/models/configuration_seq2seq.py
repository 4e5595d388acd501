"""The settings of a recogniser with an attention decoder."""

from .configuration_audio import D2VAudioConfig


class D2VAudioSeq2SeqConfig(D2VAudioConfig):
    """A type of its own, or a pipeline would load such a model as CTC and drop its decoder."""

    model_type = "d2v-audio-seq2seq"
    code_module = "modeling_seq2seq"
    auto_models = {"AutoModelForSpeechSeq2Seq": "D2VAudioForSpeechSeq2Seq"}

    speller_size: int = 192
    speller_layers: int = 1
    speller_dropout: float = 0.1
    location_channels: int = 10
    location_kernel_size: int = 31
    # CTC's share of the loss, and of the score in beam search. 0 is plain Listen, Attend and Spell.
    ctc_weight: float = 0.3
    label_smoothing: float = 0.1
    beam_width: int = 5

    def rules(self) -> dict[str, bool]:
        return super().rules() | {
            "ctc_weight and label_smoothing must be from 0 to below 1": all(
                0 <= share < 1 for share in (self.ctc_weight, self.label_smoothing)
            ),
            "speller_layers, location_channels and beam_width must be at least 1": (
                min(self.speller_layers, self.location_channels, self.beam_width) >= 1
            ),
            "location_kernel_size must be odd": self.location_kernel_size % 2 == 1,
        }

    @property
    def longest_seconds(self) -> float:
        """A speller loses its way in anything much longer than its training clips."""
        return 1.25 * self.window_seconds if self.window_seconds else super().longest_seconds
