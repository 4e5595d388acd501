"""All that a new architecture needs, but for its line in `CONVERTERS`. "Toy" is a tiny speech encoder."""

from hf_d2v import D2VAudioConfig
from hf_d2v.converters.interface import Converter, Weights
from hf_d2v.converters.settings import ForeignSettings, make_config
from hf_d2v.converters.tensor_names import LAYER, nested, rename

BLOCK = {
    "query": "q",
    "key": "k",
    "value": "v",
    "mix": "out",
    "first_norm": "attention_norm",
    "up": "fc1",
    "down": "fc2",
    "second_norm": "output_norm",
}
TENSORS = {
    "stem.#.conv": "d2v.frontend.convs.#",
    "stem.#.norm": "d2v.frontend.conv_norms.#",
    "stem_norm": "d2v.frontend.norm",
    "widen": "d2v.frontend.projection",
    "position.#": "d2v.encoder.positions.convs.#",
    "norm": "d2v.encoder.norm",
    **nested("stack.#", LAYER, BLOCK),
}
SETTINGS = {"hidden_size": ("width", 16), "num_hidden_layers": ("depth", 1), "intermediate_size": ("inner_width", 16)}
FIXED_FIELDS = {
    "num_attention_heads": 2,
    "conv_dim": [8],
    "conv_kernel": [400],
    "conv_stride": [320],
    "num_conv_pos_embeddings": 1,
    "num_conv_pos_embedding_groups": 2,
}


class ToyConverter(Converter):
    model_types = ("toy",)
    may_lack_mask_token = True

    def origin(self):
        return "a toy model"

    def weights(self):
        return Weights(rename(self.source.files.tensors(), TENSORS))

    def config(self, tensors):
        settings = ForeignSettings(self.source.config_json)
        return make_config(D2VAudioConfig, FIXED_FIELDS | settings.rename(SETTINGS))
