"""The settings of runs on text."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from ...data.processors import ROBERTA
from ...models.configuration_text import D2VTextConfig
from ..applicability import Command, Unread
from .base import Counted
from .tasks import ONLY_FOR_PRETRAINING, Classifier, Pretrain


class Text(Counted):
    """The settings of every run on text."""

    continuing_recipe = "text-continue"

    text_column: str | None = Field(default=None, description="The column of the texts, if its name is unusual.")
    text_pair_column: str | None = Field(
        default=None, description="The column of each pair's second text, if its name is unusual."
    )
    tokenizer_name: str | None = Field(
        default=ROBERTA,
        description="A Hub name or a folder. With `none`, a byte-level BPE of `vocab_size` tokens is trained on "
        "the data.",
    )
    max_length: Annotated[int, Field(ge=8)] = Field(
        default=512,
        description="Tokens in a packed row, and where a labelled text is cut. At most the model's own limit, which "
        "pretraining from a `--model` never lowers.",
    )

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("mixup_prob mixup_alpha cutmix_alpha", "on text: mixup is for sounds and images")
        yield Unread("pad_token_id bos_token_id eos_token_id mask_token_id", "in a run: the tokenizer sets it")
        yield Unread("reads_pairs", "in a run: the data sets it")
        yield Unread("use_pooler", "in a run: only the bare encoder has a pooler")
        yield from super().unread_always()

    def unread_for_modality(self, config: D2VTextConfig, command: Command) -> Iterator[Unread]:
        if self.tokenizer_name and not command.has_model:
            yield Unread("vocab_size", "without --tokenizer_name none")


class TextPretrain(Pretrain, Text):
    """The settings of pretraining on text."""

    def unread_for_modality(self, config: D2VTextConfig, command: Command) -> Iterator[Unread]:
        yield Unread("drop_overlap", "on packed text")
        yield from super().unread_for_modality(config, command)


class TextClassifier(Classifier, Text):
    """The settings of training a classifier of texts, or of pairs of texts."""

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("mask_noise_std", ONLY_FOR_PRETRAINING)
        yield from super().unread_always()
