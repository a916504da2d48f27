import json

import numpy as np
import pytest
import torch
from diffusion_runs import COLOURS, save_encoder, save_pictures, train_diffusion
from PIL import Image
from runs import At, CrashError, log_of

import penwright as pw
from penwright.data.pictures import open_picture, read_captions, read_pictures
from penwright.engine.vision import PATCHES, ImageEncoder


@pytest.fixture
def pictures(tmp_path):
    captions = save_pictures(folder := tmp_path / "pictures")
    rows = (json.dumps({"file_name": name, "text": text}) + "\n" for name, text in captions.items())
    (folder / "metadata.jsonl").write_text("".join(rows))
    return folder


@pytest.fixture
def encoder(tmp_path):
    return save_encoder(tmp_path / "encoder")


@pytest.mark.parametrize("objective", ["analog-bits", "d3pm"])
def test_the_picture_decides_the_caption_and_its_length(objective, pictures, encoder, tmp_path, run_cli):
    options = {"data": pictures, "encoder": encoder, "steps": 120, "batch_size": 12, "learning_rate": 5e-3}
    train_diffusion(objective, tmp_path / "run", **options)
    unseen = [Image.new("RGB", (9, 9), tuple(part + 12 for part in colour)) for colour in COLOURS.values()]
    found = pw.load(tmp_path / "run", device="cpu").generate(image=unseen, seed=0)
    assert [out.text for out in found] == ["a red square", "a very green square", "a very very blue square"]

    rows = run_cli("generate", "--model", tmp_path / "run", "--image", pictures, "--json", "--seed", 0).rows
    assert [row["id"] for row in rows] == [row["settings"]["image"] for row in rows]
    assert [[row["text"]] for row in rows] == [row["references"] for row in rows]
    compared = run_cli("compare", "--model", tmp_path / "run", "--image", pictures, "--json")
    assert compared.rows[0]["systems"][1]["scores"]["chrf"]["value"] == pytest.approx(100)
    for arguments, complaint in (((), "needs an image"), (("--image", "no.png"), "no picture no.png")):
        assert complaint in run_cli("generate", "--model", tmp_path / "run", *arguments).err


def test_captions_train_in_bfloat16(pictures, encoder, tmp_path):
    options = {"data": pictures, "encoder": encoder, "batch_size": 12}
    exact, mixed = (
        log_of(train_diffusion("analog-bits", tmp_path / name, precision=name, **options).folder)[0]["loss"]
        for name in ("float32", "bfloat16")
    )
    assert mixed == pytest.approx(exact, rel=0.02)


def test_every_layout_of_captions_gives_the_same_rows(pictures):
    expected = sorted((row.id, row.references) for row in read_pictures(str(pictures)))
    (pictures / "metadata.jsonl").unlink()
    for name, (caption,) in expected:
        (pictures / name).with_suffix(".txt").write_text(f"\ufeff{caption}\r\n\r\n")
    assert sorted((row.id, row.references) for row in read_pictures(str(pictures))) == expected
    lines = ["Caption;File Name", *(f"{caption};.\\{(pictures / name).name}" for name, (caption,) in expected)]
    (pictures / "captions.csv").write_text("\r\n".join(lines))
    assert sorted((row.id, row.references) for row in read_pictures(str(pictures))) == expected


def test_features_are_computed_once_and_a_changed_picture_is_noticed(pictures, encoder, tmp_path, monkeypatch):
    encoded, encode = [], ImageEncoder.__call__
    monkeypatch.setattr(ImageEncoder, "__call__", lambda self, some: encoded.extend(some) or encode(self, some))
    listed = pictures / "metadata.jsonl"
    options = {"data": listed, "valid": listed, "images": pictures, "encoder": encoder, "steps": 4, "save_every": 1}
    with pytest.raises(CrashError):
        train_diffusion("analog-bits", tmp_path / "run", watcher=At(3), **options)
    train_diffusion("analog-bits", tmp_path / "run", **options)
    assert sum(picture.any() for picture in encoded) == 12
    assert len(log_of(tmp_path / "run")) == 4

    Image.new("RGB", (5, 5)).save(pictures / "red0.png")
    with pytest.raises(pw.TrainingError, match="other contents"):
        train_diffusion("analog-bits", tmp_path / "run", **options)
    save_encoder(tmp_path / "encoder", seed=1)
    with pytest.raises(pw.ModelError, match="other weights"):
        pw.load(tmp_path / "run").generate(image=pictures / "red1.png")


def test_a_missing_or_broken_picture_is_named(pictures, encoder, tmp_path):
    (pictures / "red1.png").write_text("no picture")
    with pytest.raises(pw.InputError, match=r"red1\.png is not a picture"):
        train_diffusion("analog-bits", tmp_path / "run", data=pictures, encoder=encoder)
    (pictures / "red1.png").unlink()
    with pytest.raises(pw.InputError, match="line 2: there is no picture"):
        train_diffusion("analog-bits", tmp_path / "run", data=pictures, encoder=encoder)


def test_a_picture_is_read_as_a_viewer_shows_it(tmp_path):
    palette = Image.new("P", (4, 4))
    palette.save(tmp_path / "clear.png", transparency=0)
    assert np.asarray(open_picture(tmp_path / "clear.png", 4)).min() == 255
    Image.new("I;16", (4, 4), 257 * 100).save(tmp_path / "deep.png")
    assert np.asarray(open_picture(tmp_path / "deep.png", 4)).max() == 100
    lying, exif = Image.fromarray(np.array([[0, 255], [0, 255]], np.uint8)), Image.Exif()
    exif[0x0112] = 6
    lying.save(tmp_path / "turned.png", exif=exif)
    assert np.asarray(open_picture(tmp_path / "turned.png", 2))[:, :, 0].tolist() == [[0, 0], [255, 255]]


@pytest.mark.parametrize("family", ["vit", "dinov2", "resnet"])
def test_encoders_of_each_kind_take_another_size(family, tmp_path):
    encoder = ImageEncoder(save_encoder(tmp_path, family), 32, torch.device("cpu"))
    picture = np.zeros((32, 32, 3), np.uint8)
    picture[:8, :8] = 255
    [features] = encoder([picture])
    assert features.shape == (PATCHES, 16)
    assert not features[1].allclose(features[-1])


def test_a_list_in_a_folder_names_that_folders_pictures(pictures, tmp_path):
    save_pictures(other := tmp_path / "other")
    for rows, folder in ((pictures, str(other)), (pictures / "metadata.jsonl", None)):
        assert {item.picture.parent for item in read_captions(rows, folder)} == {pictures}
    with pytest.raises(pw.InputError, match="have no captions"):
        train_diffusion("analog-bits", tmp_path / "run", data=other)
