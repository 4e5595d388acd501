"""What a text model reads."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ...data.inputs import Batch, Example, Inputs, pad_rows
from ...data.text.packing import check_length, shortened
from ...errors import BadInput, UserError
from ...models.text_frontend import corrupt


class TextInputs(Inputs):
    """An array holds ids or, where tokenizer and model both tell the texts of a pair apart, rows of id and type."""

    key = "input_ids"
    role = "text"
    needs_processor = True

    def load(self, source: Any) -> np.ndarray:
        return self.encode([source])[0][0]

    def encode(self, sources: Sequence[Any]) -> tuple[list[np.ndarray], list[int]]:
        """Texts or pairs of texts, and the positions of those that had to be cut."""
        if self.processor is None:
            raise UserError("text needs a tokenizer; pass it as `processor`, or give examples with input_ids")
        limit = min(self.processor.model_max_length, self.config.max_tokens)

        def trimmed(text: str) -> str:
            return shortened(check_length(text.strip()), self.processor, limit)

        texts = [trimmed(source) if isinstance(source, str) else tuple(map(trimmed, source)) for source in sources]
        encoded = self.processor(texts, truncation=True, max_length=limit, return_attention_mask=False)
        rows = encoded["input_ids"]
        if "token_type_ids" in encoded and (self.config.type_vocab_size or 0) > 1:
            rows = [np.stack(pair, 1) for pair in zip(rows, encoded["token_type_ids"], strict=True)]
        full = [i for i, row in enumerate(rows) if len(row) == limit]
        whole = self.processor([texts[i] for i in full], verbose=False)["input_ids"] if full else []
        truncated = [i for i, ids in zip(full, whole, strict=True) if len(ids) > limit]
        return [np.array(row, np.int32) for row in rows], truncated

    def pad(self, arrays: Sequence[np.ndarray]) -> Batch:
        config = self.config
        ids, mask = pad_rows(
            [a[:, 0] if a.ndim > 1 else a for a in arrays], config.pad_token_id, np.int64, config.max_tokens
        )
        batch = {self.key: ids, "attention_mask": mask}
        if any(array.ndim > 1 for array in arrays):
            types = [a[:, 1] if a.ndim > 1 else 0 * a for a in arrays]
            batch["token_type_ids"] = pad_rows(types, 0, np.int64, config.max_tokens)[0]
        return batch

    def raw_input(self, example: Example) -> str | tuple[str, str]:
        return (example["text"], example["text_pair"]) if "text_pair" in example else example["text"]

    def ready_input(self, example: Example) -> np.ndarray:
        array = super().ready_input(example)
        if example.get("token_type_ids") is not None:
            array = np.stack([array, example["token_type_ids"]], 1)
        if example.get("attention_mask") is not None:  # padded by a tokenizer
            array = array[np.asarray(example["attention_mask"], bool)]
        return array

    def pretraining_arguments(self, batch: Batch, mask: Tensor, seeds: list[int]) -> Batch:
        if self.config.drop_masked_tokens:
            return {}
        return {"corrupted_ids": corrupt(self.config, batch[self.key], mask, seeds)}

    def preview(self, values: Tensor, mask: np.ndarray) -> dict[str, Any]:
        tokens = [self.processor.decode([token]) for token in values.tolist()]
        return {"tokens": list(zip(tokens, mask.tolist(), strict=True))}

    @property
    def reads_pairs(self) -> bool:
        return self.config.reads_pairs

    def cut(self, source: Any, head: str, model_name: str) -> Iterator[tuple[bool, np.ndarray]]:
        is_pair = isinstance(source, tuple | list | np.ndarray) and len(source) == 2
        if not all(isinstance(text, str) for text in (source if is_pair else [source])):
            raise BadInput(f"{source!r:.60} is neither a text nor a pair of texts")
        if head == "classifier" and self.reads_pairs == (not is_pair):
            raise UserError(f"{model_name} was trained on {'pairs of texts' if self.reads_pairs else 'single texts'}")
        (array,), truncated = self.encode([source])
        yield bool(truncated), array
