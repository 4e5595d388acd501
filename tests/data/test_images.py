import numpy as np
import pytest
import transformers
from helpers import SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

import hf_d2v
from hf_d2v.data.batching.mixing import Mixing
from hf_d2v.data.images import augmentation
from hf_d2v.modalities import inputs_for

CONFIG = hf_d2v.recipe_config("classify-image-tiny", num_labels=2)


def picture(width=50, height=40):
    return Image.fromarray(np.random.default_rng(0).integers(60, 180, (height, width, 3), np.uint8))


@needs_shared
def test_every_real_format_gives_the_same_picture():
    folder = SHARED / "data/formats/images"
    corpus, original = hf_d2v.load_corpus(folder, modality="vision"), hf_d2v.load_image(folder / "rgb.jpg")
    assert len(corpus) == 9
    for item in corpus.items:
        image, mode = hf_d2v.load_image(corpus.input(item)), "L" if "gr" in item.name.rpartition("/")[2][:2] else "RGB"
        gap = np.abs(np.array(image.convert(mode), float) - np.array(original.convert(mode)))
        assert image.mode == "RGB" and gap.mean() < 4, item.name


def test_the_filler_under_clear_pixels_is_white(tmp_path):
    Image.new("RGBA", (4, 4), (200, 0, 0, 0)).save(tmp_path / "a.png")
    Image.new("P", (4, 4), 0).save(tmp_path / "b.gif", transparency=0)
    assert {hf_d2v.load_image(path).getpixel((0, 0)) for path in tmp_path.iterdir()} == {(255, 255, 255)}


@pytest.mark.parametrize("kept", [0, 10, 700])
def test_a_broken_file_is_named(kept, tmp_path):
    picture().save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:kept])
    with pytest.raises(hf_d2v.UserError, match=r"a\.jpg: the file is (empty|damaged)"):
        hf_d2v.load_image(tmp_path / "a.jpg")


@given(st.integers(5, 90), st.integers(5, 90), st.sampled_from([None, "ViT", "Beit"]))
def test_the_plain_view_is_what_the_saved_processor_gives(width, height, kind):
    processor = kind and getattr(transformers, f"{kind}ImageProcessorPil")(
        size={"height": 32, "width": 32}, crop_size=24
    )
    inputs, image = inputs_for(CONFIG, processor), picture(width, height)
    np.testing.assert_allclose(inputs.load(image), inputs.processor(image).pixel_values[0], atol=1e-5)


@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 1000))
def test_any_picture_gives_a_view_that_depends_on_its_seed_alone(width, height, seed):
    augment, normalise = augmentation.ImageAugmentation(0.08, True, 0.4, 9, 0.5), inputs_for(CONFIG).normalise
    first, second = (augment(picture(width, height), 32, normalise, np.random.default_rng(seed)) for _ in range(2))
    assert first.shape == (3, 32, 32) and np.isfinite(first).all() and np.array_equal(first, second)


def test_each_randaugment_operation_changes_the_picture():
    image = picture(32, 32)
    assert len({image.tobytes(), *(operation(image, 0.7).tobytes() for operation in augmentation.OPERATIONS)}) == 16


def test_jitter_is_brightness_contrast_and_saturation():
    expected = picture()
    for kind, factor in [(ImageEnhance.Brightness, 1.2), (ImageEnhance.Contrast, 0.7), (ImageEnhance.Color, 1.3)]:
        expected = kind(expected).enhance(factor)
    assert np.abs(np.array(augmentation._jitter(picture(), 1.2, 0.7, 1.3), float) - np.array(expected)).max() <= 4


@given(st.integers(0, 1000), st.sampled_from([(0.8, 0), (0, 1), (0.8, 1)]))
def test_mixed_labels_say_how_much_of_each_picture_there_is(seed, alphas):
    rows = [{"pixel_values": np.full((3, 32, 32), i, np.float32), "label": i, "seed": seed + i} for i in range(2)]
    for row in Mixing(inputs_for(CONFIG), 1, *alphas, smoothing=0.1)(
        dict(enumerate(rows)), len(rows), lambda places: {}
    ):
        assert row["label"].sum() == pytest.approx(1)
        assert row["label"][1] == pytest.approx(0.05 + 0.9 * row["pixel_values"].mean(), abs=1e-5)
