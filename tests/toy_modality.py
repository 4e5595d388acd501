"""A fourth modality, whole in one file: series of sensor readings, one in each `.npy` file."""

import numpy as np
import transformers
from torch import nn

from hf_d2v.data.indexing.index import make_corpus
from hf_d2v.data.inputs import Inputs, pad_rows
from hf_d2v.data.items import Item
from hf_d2v.modalities import MODALITIES, Modality
from hf_d2v.models.base import D2VEncoderModel
from hf_d2v.models.configuration import D2VConfig
from hf_d2v.models.padding import as_valid
from hf_d2v.models.pretraining import D2VForPreTraining
from hf_d2v.models.registry import ALL_CONFIGS, CONFIGS
from hf_d2v.models.transformer import Encoder
from hf_d2v.recipes.settings import SCHEMAS, Counted, Pretrain


class SeriesConfig(D2VConfig):
    model_type = "toy-series"
    modality = "series"
    auto_models = {"AutoModel": "SeriesModel", "AutoModelForPreTraining": "SeriesForPreTraining"}
    save_pretrained = transformers.PreTrainedConfig.save_pretrained  # its code is not in `models/`, to be copied


class SeriesFrontend(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.projection = nn.Linear(1, config.hidden_size)

    def forward(self, readings, attention_mask):
        return self.projection(readings[..., None]), as_valid(attention_mask)


class SeriesModel(D2VEncoderModel):
    config_class = SeriesConfig

    def __init__(self, config):
        super().__init__(config, SeriesFrontend(config), Encoder(config), mask_token=True)
        nn.init.zeros_(self.mask_token)

    def forward(self, readings, attention_mask=None, skip_padding=False):
        encoded = self.encode(*self.frontend(readings, attention_mask), False, skip_padding)
        return transformers.modeling_outputs.BaseModelOutput(encoded.output)


class SeriesForPreTraining(D2VForPreTraining):
    config_class = SeriesConfig

    def __init__(self, config):
        super().__init__(config, SeriesModel(config))

    def forward(
        self, readings, attention_mask, bool_masked_pos, labels=None, num_items_in_batch=None, token_counts=None
    ):
        return self.pretrain(readings, attention_mask, bool_masked_pos, num_items_in_batch, token_counts)


class SeriesInputs(Inputs):
    key = "readings"
    role = "series"

    def load(self, source):
        return np.load(source)

    def pad(self, arrays):
        readings, attention_mask = pad_rows(arrays, 0, np.float32)
        return {"readings": readings, "attention_mask": attention_mask}


class SeriesModality(Modality):
    noun = "trace"
    plural = "series"
    suffixes = {".npy"}
    inputs_class = SeriesInputs

    def _index(self, name, listing, options):
        files = listing.cells[self.role]

        def make_item(row, name, label):
            return Item(row, name, len(np.load(files[row])), label=label)

        return make_corpus(name, listing, self.noun, files, files, make_item)


class SeriesPretrain(Pretrain, Counted):
    """The settings of pretraining on series."""


def register(monkeypatch):
    monkeypatch.setitem(MODALITIES, "series", SeriesModality())
    monkeypatch.setitem(SCHEMAS, ("series", "pretraining"), SeriesPretrain)
    monkeypatch.setitem(CONFIGS, "series", SeriesConfig)
    monkeypatch.setattr("hf_d2v.hub.loading.ALL_CONFIGS", [*ALL_CONFIGS, SeriesConfig])  # made from `CONFIGS` on import
    transformers.AutoConfig.register(SeriesConfig.model_type, SeriesConfig, exist_ok=True)
    transformers.AutoModel.register(SeriesConfig, SeriesModel, exist_ok=True)
    transformers.AutoModelForPreTraining.register(SeriesConfig, SeriesForPreTraining, exist_ok=True)
