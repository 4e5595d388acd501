"""What is particular to training a recogniser: its alphabet, the clips it can spell, and its scores."""

import heapq
import logging
import unicodedata
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from rapidfuzz.distance import Levenshtein
from torch import Tensor
from transformers.utils import ModelOutput

from ..data.batching.collators import D2VDataCollatorForCTC
from ..data.items import Item
from ..data.text.vocabulary import Alphabet, TextRules, build_processor, extend_processor, frames_needed, spells
from ..errors import UserError
from ..hub.loading import open_model
from ..inference.scoring_rules import ScoringRules
from ..metrics.edits import aligned, error_rates
from ..modalities import inputs_for
from ..modalities.audio.examples import AudioExamples
from ..models.heads import RECOGNISERS
from ..recipes.applicability import Unread
from ..training.run import Run
from ..training.run_data import RunData
from ..training.run_sources import RunSources
from ..training.splitting import train_and_validation
from ..training.task import Batch
from .finetuning import FinetuningTask
from .heads import KeptHead, Twin

logger = logging.getLogger(__name__)
WORST = 20


class CTCTask(FinetuningTask):
    """The data, processor, collator and metrics of a CTC or attention recogniser."""

    def __init__(self, run: Run, data: Any, eval_data: Any) -> None:
        settings, config = run.settings, run.config
        if settings.time_shift:
            raise UserError("--time_shift would put the words of a clip out of order")
        resumed = open_model(run.folder.checkpoint) if run.folder.checkpoint else None
        rules = TextRules.of(resumed.processor.tokenizer) if resumed else _new_rules(run)
        fault = partial(_fault, config, rules, settings.max_seconds)
        sources = RunSources(run, data, eval_data)
        corpora = train_and_validation(run, [corpus.without(fault) for corpus in sources.corpora(transcribed=True)])
        super().__init__(run, RunData(sources, corpora, inputs_for(config)))
        assert isinstance(self.data.train, AudioExamples)
        self.data.train.min_samples = partial(_samples_needed, config, rules)

        if run.recipe.head == "seq2seq":  # a speller loses its way in anything much longer than it was trained on
            earlier = run.start.config.window_seconds if run.start and run.start.head == "seq2seq" else 0
            longest = max(earlier or 0, *(clip.size for clip in corpora[0].items))
            config.window_seconds = run.recipe.model.get("window_seconds") or longest

        if resumed:
            self.processor, self.kept_head = resumed.processor, KeptHead(resumed.config.vocab_size)
        else:
            self.processor, self.kept_head = _choose_alphabet(run, [item.text for item in corpora[0].items], rules)
        config.vocab_size = self.kept_head.outputs if self.kept_head else len(self.processor.tokenizer)
        for name in ("pad_token_id", "bos_token_id", "eos_token_id"):
            setattr(config, name, getattr(self.processor.tokenizer, name))
        self.collator, self.metrics = D2VDataCollatorForCTC(self.processor), CTCMetrics(self.processor)

        self.text_rules = self.metrics.rules.describe()
        if self.data.validation:  # before they become labels, in which what the model cannot write is all `<unk>`
            corpus = self.data.validation.corpus
            items = [item._replace(text=self.metrics.rules(item.text)) for item in corpus.items]
            self.data.validation.corpus = replace(corpus, items=items)

    def read_outputs(self, output: ModelOutput, batch: Batch) -> list[Any]:
        frames = self.metrics.best_labels(output.logits, batch["labels"])
        return list(zip(frames.cpu().numpy(), batch["labels"].cpu().numpy(), strict=True))


def _inherited_processor(run: Run) -> Any:
    return run.start.processor if run.start and run.start.head in RECOGNISERS else None


def _new_rules(run: Run) -> TextRules:
    """Those of the starting model, but for what the recipe or a flag says."""
    inherited = _inherited_processor(run)
    names = asdict(TextRules()).keys() & run.settings.model_fields_set
    changes = {name: getattr(run.settings, name) for name in names if getattr(run.settings, name) is not None}
    return (TextRules.of(inherited.tokenizer) if inherited else TextRules()).updated(**changes)


def _choose_alphabet(run: Run, texts: list[str], rules: TextRules) -> tuple[Any, KeptHead | None]:
    """The processor that spells `texts`, and the starting model's head if that goes on."""
    config, inherited = run.config, _inherited_processor(run)
    counts = Counter("".join(map(rules, texts)))
    known = Alphabet(inherited.tokenizer).ids if inherited and spells(inherited.tokenizer) else {}
    if not known:
        run.refuse(Unread("keep_head", "unless --model is a recogniser that spells with characters"))
    keeps_head = run.settings.keep_head
    if keeps_head is None:
        keeps_head = any(c in known or c.swapcase() in known for c in counts if c.isalnum())
        keeps_head |= counts.keys() <= known.keys()
        if not keeps_head and run.start and run.start.head in RECOGNISERS:
            logger.warning("The starting model knows no letter of these transcripts, so its head is replaced.")
    if not (known and keeps_head):
        return build_processor(texts, config.sampling_rate, config.do_normalize, **asdict(rules)), None

    processor = extend_processor(inherited, texts, rules)
    ids = Alphabet(processor.tokenizer).ids
    new = sorted(counts.keys() - known.keys())
    if not new:
        return processor, KeptHead(config.vocab_size)
    logger.info("The head keeps its characters, and gets %d new ones: %s", len(new), " ".join(new[:40]))
    # A letter that the model knows in the other case starts as a copy of that. The more frequent of the two leads.
    twins = {
        ids[c]: Twin(known[c.swapcase()], lead=1 if counts[c] > counts[c.swapcase()] else -1)
        for c in new
        if c.swapcase() in known
    }
    return processor, KeptHead(len(processor.tokenizer), twins)


def _fault(config: Any, rules: TextRules, max_seconds: float, clip: Item) -> str | None:
    return f"longer than --max_seconds {max_seconds:g}" if clip.size > max_seconds else unspellable(config, rules, clip)


def unspellable(config: Any, rules: TextRules, clip: Item) -> str | None:
    if config.num_frames(round(clip.size * config.sampling_rate)) < frames_needed(rules(clip.text)):
        return "too short to spell its transcript"
    return None


def _samples_needed(config: Any, rules: TextRules, clip: Item) -> int:
    return frames_needed(rules(clip.text)) * config.inputs_to_logits_ratio + config.receptive_field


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
        self.rules = ScoringRules(self.alphabet)
        # Of the latest evaluation.
        self.details: dict[str, Any] = {}
        self.summary, self.stuck = "", False

    @staticmethod
    def best_labels(logits: Tensor, labels: Tensor) -> Tensor:
        # Padded frames are blank with a logit of exactly 0 and -1e4 elsewhere.
        return logits.argmax(-1).masked_fill(logits.amin(-1) < -9e3, -100)

    def __call__(self, evaluation: Any) -> dict[str, float]:
        frames = evaluation.predictions.argmax(-1) if evaluation.predictions.ndim == 3 else evaluation.predictions
        predictions = [self._scored(self.alphabet.decode(row)) for row in frames.tolist()]
        references = [self._scored(self.alphabet.spell(row)) for row in evaluation.label_ids.tolist()]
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

    def _scored(self, text: str) -> str:
        return unicodedata.normalize("NFC", self.rules(text))

    def findings(self, names: list[str]) -> dict[str, Any]:
        """The utterances of the latest evaluation that have the most wrong characters."""
        rows = [(Levenshtein.distance(*pair), name, pair) for name, pair in zip(names, self._pairs, strict=True)]
        worst = [row for row in heapq.nlargest(WORST, rows) if row[0] and row[2][1]]
        return {"worst": [{"clip": name, "edits": aligned(*pair)} for _, name, pair in worst]}
