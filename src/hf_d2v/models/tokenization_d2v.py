"""The CTC tokenizer that is saved with a recogniser."""

import unicodedata
from typing import Any

from transformers import Wav2Vec2CTCTokenizer


class D2VCTCTokenizer(Wav2Vec2CTCTokenizer):
    """The stock tokenizer, with three changes.

    It keeps doubled letters under `skip_special_tokens=True`. It remembers its word delimiter, where the stock one
    is always loaded with "|". And it joins Korean jamo into syllables.
    """

    _auto_class = "AutoTokenizer"  # saving copies this file

    def __init__(self, vocab_file: str, **kwargs: Any) -> None:
        super().__init__(vocab_file, **kwargs | kwargs.get("model_specific_special_tokens", {}))

    def _decode(self, token_ids: list[int] | int, skip_special_tokens: bool = False, **kwargs: Any) -> Any:
        """A skipped token becomes a blank, which still parts two equal letters."""
        token_ids = [token_ids] if isinstance(token_ids, int) else token_ids
        if skip_special_tokens:
            skipped = set(self.all_special_tokens) - {self.word_delimiter_token}
            tokens = self.convert_ids_to_tokens(token_ids)
            blank = self.pad_token_id
            token_ids = [blank if token in skipped else i for i, token in zip(token_ids, tokens, strict=True)]
        return super()._decode(token_ids, skip_special_tokens=False, **kwargs)

    def convert_tokens_to_string(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The text, in Unicode's composed form."""
        result = super().convert_tokens_to_string(*args, **kwargs)
        return result | {"text": unicodedata.normalize("NFC", result["text"])}
