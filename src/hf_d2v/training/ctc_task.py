"""What is particular to training a recogniser: its alphabet, the clips it can spell, and its scores."""

import heapq
import logging
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from rapidfuzz.distance import Levenshtein
from torch import Tensor

from ..data.collators import D2VDataCollatorForCTC
from ..data.corpus import Item
from ..data.processors import load_tokenizer
from ..data.vocabulary import Alphabet, TextRules, build_processor, frames_needed, spells
from ..errors import UserError
from ..metrics.edits import aligned, error_rates
from ..models.registry import RECOGNISERS
from .run import Run
from .run_data import RunData

logger = logging.getLogger(__name__)
WORST = 20


class CTCTask:
    mixing = None

    def __init__(self, run: Run, data: Any, eval_data: Any) -> None:
        settings, config = run.settings, run.config
        if settings.time_shift:
            raise UserError("--time_shift would put the words of a clip out of order")
        inherited: Any = run.start.processor if run.start and run.start.head in RECOGNISERS else None
        chosen = {name: getattr(settings, name) for name in asdict(TextRules()).keys() & settings.model_fields_set}
        rules = replace(TextRules.of(inherited.tokenizer) if inherited else TextRules(), **chosen)
        if run.folder.checkpoint and run.folder.record["identity"].get("text_case"):  # made under its own rules
            rules = TextRules.of(load_tokenizer(run.folder.checkpoint))
        fault = partial(_fault, config, rules, settings.max_seconds)
        corpora = run.usable([c.without(fault) for c in run.corpora(data, eval_data, transcribed=True)])
        self.data = RunData(corpora, run.inputs(), run)
        self.data.train.min_samples = partial(_samples_needed, config, rules)

        if run.recipe.head == "seq2seq":  # a speller loses its way in anything much longer than it has heard
            earlier = run.start.config.window_seconds if run.start and run.start.head == "seq2seq" else 0
            longest = max(earlier or 0, *(clip.size for clip in corpora[0].items))
            config.window_seconds = run.recipe.model.get("window_seconds") or longest

        texts = [item.text for item in corpora[0].items]
        self.keeps_head = inherited is not None and _can_spell(inherited.tokenizer, texts, rules)
        self.processor = inherited
        if self.keeps_head:
            self.processor.tokenizer.init_kwargs["text_rules"] = asdict(rules)
        else:
            if run.start and run.start.head in RECOGNISERS:
                logger.warning(
                    "The starting model cannot spell these transcripts, so its head is replaced. If only letter "
                    "case or punctuation differ, --text_case and --remove_punctuation keep it."
                )
            self.processor = new = build_processor(texts, config.sampling_rate, config.do_normalize, **asdict(rules))
            config.vocab_size, config.pad_token_id = len(new.tokenizer), new.tokenizer.pad_token_id
        self.collator, self.metrics = D2VDataCollatorForCTC(self.processor), CTCMetrics(self.processor)


def _fault(config: Any, rules: TextRules, max_seconds: float, clip: Item) -> str | None:
    return f"longer than --max_seconds {max_seconds:g}" if clip.size > max_seconds else unspellable(config, rules, clip)


def unspellable(config: Any, rules: TextRules, clip: Item) -> str | None:
    if config.num_frames(round(clip.size * config.sampling_rate)) < frames_needed(rules(clip.text)):
        return "too short to spell its transcript"
    return None


def _samples_needed(config: Any, rules: TextRules, clip: Item) -> int:
    return frames_needed(rules(clip.text)) * config.inputs_to_logits_ratio + config.receptive_field


def _can_spell(tokenizer: Any, texts: list[str], rules: TextRules) -> bool:
    return (
        spells(tokenizer)
        and {character for text in texts for character in rules(text)} <= Alphabet(tokenizer).ids.keys()
    )


class CTCMetrics:
    """`Trainer`'s `compute_metrics`: WER, CER, and the share of frames that are blank.

    Give `Trainer` `best_labels` as `preprocess_logits_for_metrics`, so that it does not keep every logit.
    """

    stuck_advice = (
        "The model still writes only blanks at step %d. CTC starts that way; if it lasts, train for more "
        "--max_steps, change --learning_rate or lower --mask_time_prob."
    )

    def __init__(self, processor: Any) -> None:
        self.alphabet, self.blank = Alphabet(processor.tokenizer), processor.tokenizer.pad_token_id
        # Of the latest evaluation, for the `Reporter`.
        self.details: dict[str, Any] = {}
        self.summary, self.stuck = "", False

    @staticmethod
    def best_labels(logits: Tensor, labels: Tensor) -> Tensor:
        # Padded frames are blank with a logit of exactly 0 and -1e4 elsewhere.
        return logits.argmax(-1).masked_fill(logits.amin(-1) < -9e3, -100)

    def __call__(self, evaluation: Any) -> dict[str, float]:
        frames = evaluation.predictions.argmax(-1) if evaluation.predictions.ndim == 3 else evaluation.predictions
        predictions = [self.alphabet.decode(row) for row in frames.tolist()]
        references = [self.alphabet.spell(row) for row in evaluation.label_ids.tolist()]
        rates = error_rates(predictions, references)
        self._pairs = list(zip(predictions, references, strict=True))
        pairs = zip(references[:3], predictions, strict=False)
        self.details = {"samples": [{"reference": reference, "prediction": text} for reference, text in pairs]}
        self.summary = f"WER {rates['wer']:.1%}, CER {rates['cer']:.1%}; {predictions[0]!r} for {references[0]!r}"
        self.stuck = not any(predictions)
        blank_share = float((frames == self.blank).sum() / max(1, (frames >= 0).sum()))
        # To choose a checkpoint by. CER breaks ties: in a script without spaces, WER stays at 1 for a long time.
        rank = min(rates["wer"], 1) + 1e-6 * rates["cer"]
        return rates | {"blank_share": blank_share, "rank": rank}

    def findings(self, names: list[str]) -> dict[str, Any]:
        """The utterances of the latest evaluation that have the most wrong characters."""
        rows = [(Levenshtein.distance(*pair), name, pair) for name, pair in zip(names, self._pairs, strict=True)]
        worst = [row for row in heapq.nlargest(WORST, rows) if row[0] and row[2][1]]
        return {"worst": [{"clip": name, "edits": aligned(*pair)} for _, name, pair in worst]}
