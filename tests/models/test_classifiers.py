import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import each_encoder, examples, noise, padded, shrunk, small_model
from transformers import Trainer, TrainingArguments

import hf_d2v
from hf_d2v.models.pooling import pool_frames

AUDIO = ["speech-v1-base", "sound-v2-tiny", "tag-crnn"]
LABELS = {
    "single_label_classification": [0, 2, 1, 1],
    "multi_label_classification": [[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]],
    "regression": [[0.5, -100, 2], [1, 2, 3], [0, 0, 0], [-1, 4, 2]],
}


def collate(model, rows):
    return hf_d2v.D2VDataCollatorForClassification(model.config)(rows)


@each_encoder
def test_the_kind_of_labels_chooses_the_loss(family):
    for count, labels, loss in [
        (5, torch.rand(2, 5).round(), F.binary_cross_entropy_with_logits),
        (5, torch.tensor([4, 0]), F.cross_entropy),
        (1, torch.tensor([0.3, 2.0]), lambda logits, labels: F.mse_loss(logits[:, 0], labels)),
    ]:
        model = small_model(family, "classifier", num_labels=count, problem_type=None)
        output = model(**collate(model, examples(model.config, 2)), labels=labels)
        torch.testing.assert_close(output.loss, loss(output.logits, labels))


def test_shares_of_classes_give_cross_entropy():
    model = small_model("vision-v2-tiny", "classifier", num_labels=3, problem_type="single_label_classification")
    labels = torch.rand(4, 3).softmax(1)
    output = model(**collate(model, examples(model.config)), labels=labels)
    torch.testing.assert_close(output.loss, F.cross_entropy(output.logits, labels))


@pytest.mark.parametrize("family", [*AUDIO, "text-v2-tiny"])
@pytest.mark.parametrize("pooling", ["mean", "attention", "linear_softmax"])
def test_logits_do_not_depend_on_the_rest_of_the_batch(family, pooling):
    model = small_model(family, "classifier", num_labels=3, pooling=pooling, use_weighted_layer_sum=pooling == "mean")
    rows = examples(model.config)
    alone = torch.cat([model(**collate(model, [row])).logits for row in rows])
    torch.testing.assert_close(model(**collate(model, rows)).logits, alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", AUDIO)
def test_tiny_clips_and_silence_give_finite_gradients(family):
    model = small_model(family, "classifier", num_labels=3, pooling="linear_softmax").train()
    batch = padded([*noise(1, 399, 4000), torch.zeros(4000), torch.zeros(0)], fill=float("nan"))
    model(**batch, labels=torch.ones(5, 3)).loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_linear_softmax_is_the_logit_of_the_weighted_mean():
    logits = 3 * torch.randn(2, 7, 4)
    p = logits.sigmoid()
    torch.testing.assert_close(
        pool_frames("linear_softmax", logits, None, None).sigmoid(), p.square().sum(1) / p.sum(1)
    )
    extreme = torch.tensor([[[200.0, -200.0]]])
    torch.testing.assert_close(pool_frames("linear_softmax", extreme, None, None), extreme[:, 0])


@each_encoder
@pytest.mark.parametrize("problem", LABELS)
def test_trainer_accumulates_to_the_step_of_the_whole_batch(family, problem, tmp_path):
    def trained(accumulation):
        torch.manual_seed(0)
        model = small_model(family, "classifier", num_labels=3, problem_type=problem)
        rows = [row | {"label": label} for row, label in zip(examples(model.config), LABELS[problem], strict=True)]
        options = {
            "per_device_train_batch_size": 3 if accumulation > 1 else 4,
            "gradient_accumulation_steps": accumulation,
        }
        arguments = TrainingArguments(
            tmp_path,
            max_steps=1,
            optim="sgd",
            learning_rate=0.01,
            remove_unused_columns=False,
            save_strategy="no",
            **options,
        )
        collator = hf_d2v.D2VDataCollatorForClassification(model.config)
        return Trainer(model, arguments, collator, rows).train().training_loss, model.state_dict()

    (loss, weights), (split_loss, split_weights) = trained(1), trained(2)
    assert split_loss == pytest.approx(loss, rel=1e-4) and (loss > 700) == (problem == "regression")
    torch.testing.assert_close(split_weights, weights, atol=1e-5, rtol=1e-4)


def test_weighted_layers_learn_over_a_frozen_encoder():
    model = small_model("speech-v1-base", "classifier", use_weighted_layer_sum=True).train()
    model.freeze_base_model()
    model(torch.randn(2, 4000), labels=torch.tensor([0, 1])).loss.backward()
    learning = {name for name, weight in model.named_parameters() if weight.grad is not None}
    assert learning == {"layer_weights", "classifier.weight", "classifier.bias"} and model.layer_weights.grad.all()


@pytest.mark.parametrize("problem", LABELS)
def test_a_long_clip_is_pooled_from_its_windows(problem):
    model = small_model("sound-v2-tiny", "classifier", num_labels=3, problem_type=problem, window_seconds=0.5)
    long, short = noise(20_000, 3000)
    parts = model(torch.stack([long[:8000], long[8000:16_000], long[12_000:]])).logits
    expected = parts.amax(0) if problem.startswith("multi") else torch.tensor([0.4, 0.4, 0.2]) @ parts
    torch.testing.assert_close(
        model(**padded([long, short])).logits, torch.stack([expected, model(short[None]).logits[0]])
    )


def test_the_crnn_spells_too_with_or_without_its_rnn():
    for layers in (0, 2):
        model = small_model("tag-crnn", "ctc", num_hidden_layers=layers)
        output = model(**padded(noise(16_000, 9000)), labels=torch.tensor([[3, 4], [5, -100]]))
        assert output.logits.shape[1] == model.config.num_frames(16_000) and np.isfinite(output.loss.item())


@pytest.mark.parametrize("flag", ["output_hidden_states", "output_frame_logits"])
def test_output_flags_change_no_logits_of_a_long_clip(flag):
    model, clips = small_model("sound-v2-tiny", "classifier", window_seconds=0.5), torch.randn(2, 30_000)
    output = model(clips, **{flag: True})
    assert torch.equal(output.logits, model(clips).logits) and output[flag.removeprefix("output_")] is not None


@pytest.mark.parametrize(
    ("problem", "num_labels", "labels", "message"),
    [
        ("single_label_classification", 1, [0.3, 0.9], "num_labels of 2 or more"),
        ("single_label_classification", 2, [0.3, 0.9], "needs class ids"),
        ("single_label_classification", 2, [[1.0, 1.0], [0.0, 1.0]], "add up to 1"),
        ("multi_label_classification", 2, [[0, 3], [1, 2]], "from 0 to 1"),
        ("multi_label_classification", 3, [0, 2], "of shape"),
        ("regression", 3, [[0.5, 1], [2, 3], [4, 5]], "of shape"),
    ],
)
def test_labels_of_another_problem_raise(problem, num_labels, labels, message):
    model = small_model("text-v2-tiny", "classifier", num_labels=num_labels)
    model.config.problem_type = problem  # as when a classifier is loaded with another num_labels
    with pytest.raises(ValueError, match=message):
        model(torch.full((2, 5), 7), labels=torch.tensor(labels))


@pytest.mark.parametrize(
    ("model_class", "config"),
    [
        (hf_d2v.D2VVisionForImageClassification, hf_d2v.recipe_config("vision-v1-base", **shrunk("vision-v1-base"))),
        (hf_d2v.D2VTextForSequenceClassification, hf_d2v.recipe_config("text-v2-tiny", use_pooler=True, vocab_size=9)),
        (hf_d2v.D2VTextForPreTraining, hf_d2v.recipe_config("text-v2-tiny", use_pooler=True, vocab_size=9)),
    ],
)
def test_a_constructor_leaves_the_callers_config_alone(model_class, config):
    before = config.to_dict()
    model_class(config)
    assert config.to_dict() == before
