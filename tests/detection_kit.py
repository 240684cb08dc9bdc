import numpy as np

from fedweave.features.detection.demo import road_scenes
from fedweave.features.detection.formats import Labelled, write_voc

KINDS = ["car", "cone", "van"]


def scenes(folder, count, seed=0, kinds=KINDS):
    """Writes `images` and `labels`, and returns what is in them."""
    (folder / "images").mkdir(parents=True)
    pictures = []
    for number, (picture, names, boxes) in enumerate(road_scenes(count, kinds, 1.0, np.random.default_rng(seed))):
        picture.save(folder / "images" / f"{number}.png")
        pictures.append(Labelled(f"{number}.png", picture.size, names, boxes))
    write_voc(pictures, folder / "labels")
    return pictures


def job(folders, **keys):
    usual = {"model": {"image_size": 64, "channels": 4}, "training": {"rounds": 2}}
    parties = {one.name: {"images": str(one / "images"), "labels": str(one / "labels")} for one in folders}
    return {"task": "detection", "parties": parties} | keys | {one: usual[one] | keys.get(one, {}) for one in usual}


def three_parties(folder, count=10, **keys):
    for seed, name in enumerate("abc"):
        if not (folder / name).exists():
            scenes(folder / name, count, seed, KINDS[name == "c" :])
    return job([folder / name for name in "abc"], **keys)
