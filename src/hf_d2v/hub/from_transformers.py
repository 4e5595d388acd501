"""Reads transformers' data2vec models, and its wav2vec2, HuBERT, RoBERTa and ViT, from their files."""

import logging
import re
from typing import Any

import transformers

from ..errors import UserError
from ..models.registry import CONFIGS
from .assembly import assemble, rename
from .saved import SavedModel, read_ctc_processor, read_image_processor, read_tokenizer
from .stored import Stored
from .tensor_names import TRANSFORMERS
from .transformers_config import MODALITIES, our_fields

logger = logging.getLogger(__name__)
# The heads that we have too. Any other is left out, since its weights would mean something else here.
HEADS = ("ForCTC", "ForSequenceClassification", "ForImageClassification")
_PREFIX = r"(data2vec_(audio|text|vision)|wav2vec2|hubert|roberta|vit)\."


def read_transformers(stored: Stored, values: dict[str, Any]) -> SavedModel:
    kind, tensors = values["model_type"], stored.tensors()
    modality, architecture = MODALITIES[kind], (values.get("architectures") or [""])[0]
    try:
        stock = transformers.CONFIG_MAPPING[kind].from_dict(dict(values)).to_dict()
    except Exception as error:  # its checks raise classes of their own
        raise UserError(f"its config.json is not valid: {' '.join(str(error).split())}") from None
    fields, keeps_head = our_fields(stock), architecture.endswith(HEADS)
    bare = not any(re.match(_PREFIX, name) for name in tensors)

    def is_used(name: str) -> bool:
        if "pooler." in name:  # a classifier's own norm, or what gives a bare text model its `pooler_output`
            return keeps_head and kind == "data2vec-vision" if modality == "vision" else bare
        return bare or keeps_head or bool(re.match(_PREFIX, name))

    base, heads = TRANSFORMERS[modality]
    weights = rename({name: tensor for name, tensor in tensors.items() if is_used(name)}, base | heads, f"({_PREFIX})?")
    if modality == "audio":
        extractor = stored.json("preprocessor_config.json") or (stored.json("processor_config.json") or {}).get(
            "feature_extractor", {}
        )
        fields |= {name: extractor[name] for name in ("sampling_rate", "do_normalize") if name in extractor}
        if not extractor:
            logger.warning("It has no feature extractor, so it is taken to read standardised audio at 16 kHz.")
        if "lm_head.weight" in weights:  # it is the tokenizer that says which label is the blank when decoding
            blank = (stored.json("tokenizer_config.json") or {}).get("pad_token", "<pad>")
            blank = (stored.json("vocab.json") or {}).get(blank["content"] if isinstance(blank, dict) else blank)
            fields |= {} if blank is None else {"pad_token_id": blank}
        if "classifier.weight" not in weights:
            fields |= {"classifier_proj_size": None, "use_weighted_layer_sum": False}
    elif modality == "text":
        tokenizer = read_tokenizer(stored)
        fields |= {"use_pooler": "d2v.pooler.weight" in weights, "mask_token_id": tokenizer and tokenizer.mask_token_id}
    config = CONFIGS[modality](**fields)

    def processor() -> Any:
        if modality == "text":
            return tokenizer
        if modality == "vision":
            if found := read_image_processor(stored, "ViT" if kind == "vit" else "Beit"):
                return found
            logger.warning("It has no image processor, so it gets its family's, with a mean and a deviation of 0.5.")
            return transformers.ViTImageProcessorPil(size={"height": config.image_size, "width": config.image_size})
        return read_ctc_processor(stored, config) if "lm_head.weight" in weights else None

    left_out = [re.sub(f"^{_PREFIX}", "", name).partition(".")[0] for name in tensors if not is_used(name)]
    origin = f"a transformers {architecture or kind}"
    return assemble(stored, origin, config, weights, processor, left_out=left_out, may_lack_mask_token=True)
