"""The CTC tokenizer for transcripts that contain "|" themselves, and for Korean that is spelled in jamo."""

import unicodedata
from typing import Any

from transformers import Wav2Vec2CTCTokenizer


class D2VCTCTokenizer(Wav2Vec2CTCTokenizer):
    """The stock tokenizer, except that it remembers its word delimiter. The stock one is always loaded with "|"."""

    _auto_class = "AutoTokenizer"  # saving copies this file

    def __init__(self, vocab_file: str, **kwargs: Any) -> None:
        super().__init__(vocab_file, **kwargs | kwargs.get("model_specific_special_tokens", {}))

    def convert_tokens_to_string(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Jamo become syllables again."""
        result = super().convert_tokens_to_string(*args, **kwargs)
        return result | {"text": unicodedata.normalize("NFC", result["text"])}
