"""What must hold for every modality, and the paper's ablations."""

import pytest
import torch
import torch.nn.functional as F
from helpers import each_family, examples, small_model

import hf_d2v
from hf_d2v.models.attention import Padded
from hf_d2v.models.transformer import add_branch


def batch_for(model, rows=slice(None)):
    return hf_d2v.D2VDataCollatorForPreTraining(model.config)(examples(model.config)[rows])


def gradients(model):
    return {name: weight.grad.clone() for name, weight in model.named_parameters() if weight.requires_grad}


@each_family
def test_a_step_is_the_same_however_it_is_split(family):
    model = small_model(family, "pretraining").train()
    whole = batch_for(model)
    loss = model(**whole).loss
    loss.backward()
    expected = gradients(model)
    model.zero_grad()
    count = whole["bool_masked_pos"].sum()
    parts = sum(model(**batch_for(model, rows), num_items_in_batch=count).loss for rows in (slice(1), slice(1, 4)))
    parts.backward()
    torch.testing.assert_close(parts, loss)
    torch.testing.assert_close(gradients(model), expected, atol=2e-4, rtol=1e-3)


@each_family
def test_the_teacher_sees_the_whole_input_under_any_mask(family):
    model = small_model(family, "pretraining")
    batch = batch_for(model, slice(1))
    whole = model.compute_targets(batch[model.main_input_name])[0]
    for _ in range(2):
        batch = hf_d2v.D2VDataCollatorForPreTraining(model.config)(
            [{model.main_input_name: batch[model.main_input_name][0]}]
        )
        torch.testing.assert_close(model(**batch).targets, whole[batch["bool_masked_pos"].nonzero()[:, 1]])


@pytest.mark.parametrize("family", ["vision-v1-base", "vision-v2-tiny", "text-v1-base", "text-v2-tiny"])
def test_the_student_cannot_see_what_is_masked(family):
    model = small_model(family, "pretraining", num_views=1)
    batch = batch_for(model)
    mask, inputs = batch["bool_masked_pos"], batch[model.main_input_name]
    if model.config.modality == "vision":
        changed = inputs + F.interpolate(mask.view(-1, 1, 6, 6).float(), scale_factor=4)
    else:
        changed = inputs.masked_fill(mask, 7)
    first, second = (
        model(x, batch.get("attention_mask"), mask) if x.ndim == 2 else model(x, mask) for x in (inputs, changed)
    )
    torch.testing.assert_close(first.predictions, second.predictions)
    assert not torch.allclose(first.targets, second.targets)


def test_the_loss_covers_kept_and_randomised_tokens_too():
    model = small_model("text-v1-base", "pretraining")
    batch = batch_for(model)
    chosen = batch["bool_masked_pos"].sum()
    assert (batch["corrupted_ids"] == 49).sum() < chosen == len(model(**batch).predictions)


@each_family
def test_the_teacher_follows_and_shares_what_it_is_told(family):
    for shares in ([], ["frontend", "encoder.layers.0"]):
        model = small_model(family, "pretraining", teacher_shares=shares).train()
        model(**batch_for(model)).loss.backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        student, teacher = model.d2v.encoder.layers, model.teacher.encoder.layers
        assert model.teacher.num_updates == 1 and (model.teacher.frontend is None) == bool(shares)
        assert torch.equal(student[0].fc1.weight, teacher[0].fc1.weight) == bool(shares)
        assert not torch.equal(student[1].fc1.weight, teacher[1].fc1.weight)


def raw_targets(family, **fields):
    """Unnormalised targets, and what the teacher's blocks computed on the way."""
    torch.manual_seed(0)
    model = small_model(family, "pretraining", **{"target_layer_norms": [], "target_norms": []} | fields)
    seen = {name: [] for name in ("attention", "ffn", "block", "ffn_residual")}
    for block in model.teacher.encoder.layers:
        block.out.register_forward_hook(lambda _, __, output: seen["attention"].append(output))
        block.fc2.register_forward_hook(lambda _, __, output: seen["ffn"].append(output))
        block.register_forward_hook(lambda _, __, output: seen["block"].append(output[0]))
        block.output_norm.register_forward_hook(lambda _, inputs, __: seen["ffn_residual"].append(inputs[0]))
    targets = model.compute_targets(batch_for(model, slice(1))[model.main_input_name])
    return targets, {name: [x[:, model.config.num_class_tokens :] for x in layers] for name, layers in seen.items()}


@each_family
@pytest.mark.parametrize("feature", ["attention", "ffn", "ffn_residual", "block"])
@pytest.mark.parametrize("top", [1, 3])
def test_the_targets_average_that_feature_of_the_top_layers(family, feature, top):
    targets, seen = raw_targets(family, target_feature=feature, average_top_k_layers=top)
    if family == "vision-v1-base" and feature == "ffn_residual":  # in a pre-norm block, no norm follows the sum
        feature = "block"
    torch.testing.assert_close(targets, torch.stack(seen[feature][-top:]).mean(0))


@each_family
@pytest.mark.parametrize(("norm", "axis"), [("instance", 1), ("layer", 2)])
def test_targets_are_normalised_before_or_after_the_mean(family, norm, axis):
    def standardised(x):
        return (x - x.mean(axis, keepdim=True)) / (x.var(axis, keepdim=True, correction=0) + 1e-5).sqrt()

    before, seen = raw_targets(family, target_layer_norms=[norm])
    torch.testing.assert_close(before, sum(map(standardised, seen["ffn"][-2:])) / 2, atol=1e-4, rtol=1e-4)
    after, seen = raw_targets(family, target_norms=[norm])
    torch.testing.assert_close(after, standardised(sum(seen["ffn"][-2:]) / 2), atol=1e-4, rtol=1e-4)


@each_family
@pytest.mark.parametrize("layers", [1, 2])
def test_a_token_outside_the_teachers_window_cannot_change_a_target(family, layers):
    fields = {"target_layer_norms": ["layer"], "target_norms": [], "teacher_shares": ["frontend"]}
    fields |= {"conv_pos_kernel_size": 1} if family.startswith("speech") else {}  # those reach further by themselves
    model = small_model(family, "pretraining", teacher_window=1, num_hidden_layers=layers, **fields)
    columns, tokens = model.config.columns(36), torch.randn(1, 36, 24)
    changed = tokens.index_add(1, torch.tensor([14]), torch.randn(1, 1, 24))
    first, second = (model.compute_targets(None, tokens=(x, None))[0] for x in (tokens, changed))
    places = torch.arange(36)
    distance = torch.maximum((places // columns - 14 // columns).abs(), (places % columns - 14 % columns).abs())
    assert torch.equal((first != second).any(1), distance <= layers)


@each_family
def test_a_saved_model_reloads_whole_and_under_bf16_stays_close(family, tmp_path):
    model = small_model(family, "pretraining")
    model.save_pretrained(tmp_path)
    batch, loaded = batch_for(model), type(model).from_pretrained(tmp_path)
    exact = model(**batch).loss.item()
    assert loaded(**batch).loss.item() == exact
    with torch.autocast("cpu", torch.bfloat16):
        assert loaded(**batch).loss.item() == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize(
    "fields",
    [{}, {"absolute_positions": "learned", "use_relative_position_bias": True}, {"absolute_positions": "sinusoid"}],
)
def test_another_resolution_keeps_the_trained_tables(fields, tmp_path):
    saved = small_model("vision-v1-base", "encoder", **fields)
    saved.save_pretrained(tmp_path)
    model = hf_d2v.D2VVisionModel.from_pretrained(tmp_path, image_size=40)
    torch.testing.assert_close(model.state_dict(), saved.state_dict())
    output = model(torch.randn(1, 3, 40, 40)).last_hidden_state
    output.square().sum().backward()
    assert output.shape == (1, 101, 24) and model.encoder.attention_bias.table.grad.all()


def test_stochastic_depth_rises_with_depth_and_keeps_the_mean():
    model = small_model("vision-v1-base", "encoder", drop_path_rate=0.5).train()
    assert [block.drop_path for block in model.encoder.layers] == [0, 0.25, 0.5]
    x, block = torch.zeros(4000, 2, 3), model.encoder.layers[2]
    added, _ = add_branch(lambda x, _: (x + 1, x), x, None, Padded(), 1.0, block._row_weights(x))
    assert set(added.sum((1, 2)).tolist()) == {0, 12} and added.mean().item() == pytest.approx(1, abs=0.05)


def test_a_text_past_the_models_length_is_named():
    with pytest.raises(ValueError, match="reads 32 tokens, not 40"):
        small_model("text-v1-base", "encoder")(torch.full((1, 40), 5))
