"""Federated object detection, after FedVision (Liu et al., 2020), on the one training loop."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedweave.comm.link import Link
from fedweave.core.round_roles import BatchRoles
from fedweave.data.layout import Layout, Summary, merge
from fedweave.data.party import PartyData
from fedweave.errors import InputError
from fedweave.features.detection.data import CLASSES, Scene
from fedweave.features.detection.model import MULTIPLE, best_boxes, detection_loss, padded
from fedweave.features.detection.task import FOUND, TRUE
from fedweave.nn.augment import recoloured
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.batches import BatchTrainer, Examples
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import Prediction

_ZOOM = 0.25
_SHIFT = 0.2
_VISIBLE = 0.25

_SCORED_AT_ONCE = 8


def augmented(pictures: Tensor, truth: Tensor, *, mirror: bool) -> tuple[Tensor, Tensor]:
    """`truth` is as for `detection_loss`. An object that has mostly left the picture becomes padding."""
    draws = torch.rand(len(pictures), 4).to(pictures) * 2 - 1
    zoom = (draws[:, :1] * _ZOOM).exp().repeat(1, 2)
    shift = draws[:, 1:3] * _SHIFT
    zoom[:, 0] *= torch.where(draws[:, 3] < 0, -1, 1) if mirror else 1
    # With both sides running from -1 to 1, a point p moves to zoom * p + shift.
    height, width = pictures.shape[2:]
    across, down = (
        (((torch.arange(side).to(pictures) + 0.5) * 2 / side - 1) - shift[:, axis, None]) / zoom[:, axis, None]
        for axis, side in enumerate((width, height))
    )
    grid = torch.stack(torch.broadcast_tensors(across[:, None, :], down[:, :, None]), dim=-1)
    moved = functional.grid_sample(recoloured(pictures, 0.4) - 0.5, grid, align_corners=False).add_(0.5)

    half = pictures.new_tensor([width, height]) / 2
    corners = ((truth[..., 1:].unflatten(2, (2, 2)) / half - 1) * zoom[:, None, None] + shift[:, None, None] + 1) * half
    low = corners.amin(dim=2)
    high = corners.amax(dim=2)
    seen_low, seen_high = (one.clamp(min=0).minimum(2 * half) for one in (low, high))
    stays = (seen_high - seen_low).prod(dim=2) > _VISIBLE * (high - low).prod(dim=2)
    boxes = torch.cat([truth[..., :1], seen_low, seen_high], dim=2).masked_fill(~stays[..., None], torch.nan)
    return moved, boxes


def true_boxes(scenes: Sequence[Scene], classes: Sequence[str], length: int | None = None) -> np.ndarray:
    """As the task takes labels. Classes that the model lacks come after its own."""
    classes = list(dict.fromkeys([*classes, *(name for scene in scenes for name in scene.names)]))
    block = padded([scene.truth(classes) for scene in scenes], TRUE, length)
    return block.reshape(len(scenes), block.shape[1] * TRUE)


def _canvas(scene: Scene) -> tuple[int, int]:
    height, width = (max(-(-side // MULTIPLE), 2) * MULTIPLE for side in scene.pixels.shape[:2])
    return height, width


@dataclass(frozen=True)
class Scenes:
    scenes: Sequence[Scene]
    config: TrainingConfig

    def __len__(self) -> int:
        return len(self.scenes)

    def inputs(self, rows: np.ndarray) -> tuple[Tensor]:
        """Each picture in the top left corner of a grey one that has room for them all."""
        scenes = [self.scenes[row] for row in rows]
        batch = np.full((len(rows), *np.max(list(map(_canvas, scenes)), axis=0), 3), 128, np.uint8)
        for canvas, scene in zip(batch, scenes, strict=True):
            canvas[: scene.pixels.shape[0], : scene.pixels.shape[1]] = scene.pixels
        return (
            torch.from_numpy(batch)
            .to(self.config.device)
            .permute(0, 3, 1, 2)
            .contiguous()
            .to(self.config.dtype)
            .div_(255),
        )

    def truth(self, rows: np.ndarray) -> Tensor:
        """In the pixels of `inputs`."""
        scenes = [self.scenes[row] for row in rows]
        boxes = true_boxes(scenes, self.config.schema.facts[CLASSES]).reshape(len(rows), -1, TRUE)
        boxes[..., 1:] *= np.array([scene.scale for scene in scenes])[:, None]
        return torch.from_numpy(boxes).to(self.config.device, self.config.dtype)

    def passes(self, model: nn.Module, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """BatchRoles of pictures of one shape with their outputs, so that no picture's boxes depend on the others."""
        groups = defaultdict(list)
        for row in rows:
            groups[_canvas(self.scenes[row])].append(row)
        model.eval()
        for group in groups.values():
            for batch in np.array_split(group, -(-len(group) // _SCORED_AT_ONCE)):
                with torch.no_grad():
                    outputs = model(*self.inputs(batch))
                yield batch, outputs

    def boxes(self, batch: np.ndarray, outputs: Tensor) -> np.ndarray:
        """As the task takes scores, in each picture's own pixels, and rounded as they are written."""
        most = self.config.model.max_boxes
        lists = []
        for row, cells in zip(batch, outputs.flatten(1, 2).cpu().numpy(), strict=True):
            scene = self.scenes[row]
            found = best_boxes(cells, np.array(scene.pixels.shape[1::-1], cells.dtype), most)
            lists.append(np.hstack([found[:, :2].round(6), (found[:, 2:] / scene.scale).round(2)]))
        return padded(lists, FOUND, most).reshape(len(batch), -1)


class DetectionTrainer(BatchTrainer):
    examples: Scenes

    def targets(self, data: PartyData) -> np.ndarray:
        return true_boxes([data.content[row] for row in self.val], self.config.schema.facts[CLASSES])

    def loss(self, rows: np.ndarray) -> Tensor:
        (pictures,) = self.examples.inputs(rows)
        truth = self.examples.truth(rows)
        keys = self.config.model
        if keys.augment:
            pictures, truth = augmented(pictures, truth, mirror=bool(keys.mirror))
        return detection_loss(self.model(pictures), truth)

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        scores = np.empty((len(self.val), self.config.task.width))
        loss = 0.0
        for batch, outputs in self.examples.passes(self.model, self.val):
            scores[np.searchsorted(self.val, batch)] = self.examples.boxes(batch, outputs)
            loss += detection_loss(outputs, self.examples.truth(batch)).item()
        return scores, self.y.cpu().numpy(), loss


def pretrained_backbone(job: Settings, backbone: nn.Module) -> dict[str, Tensor]:
    """Its weights from `model.pretrained`, which may hold a whole classifier or a whole detector."""
    path = Path(str(job.model.pretrained))
    wanted = backbone.state_dict()
    try:
        stored = {name.removeprefix("backbone."): one for name, one in safetensors.torch.load_file(path).items()}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a safetensors file ({error!s:.100}); correct model.pretrained") from None
    needed = {name: one.shape for name, one in wanted.items() if one.is_floating_point()}
    odd = [name for name in needed if name not in stored or stored[name].shape != needed[name]]
    if odd:
        raise InputError(
            f'{path}: has no {odd[0]} that fits model.backbone = "{job.model.backbone}"; name the backbone that it '
            "holds: compact, resnet18 or resnet34"
        )
    return wanted | {name: stored[name] for name in needed}


class DetectionRoles(BatchRoles):
    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        if not any(summary.facts[CLASSES] for summary in summaries.values()):
            raise InputError("no party has a box in a picture that trains; name the annotations as a party's labels")
        return merge(summaries, [], None)

    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        stage = super().first_stage(config, layout, previous)
        if previous or not config.model.pretrained:
            return stage
        model = stage.initial_model(config)
        backbone = model.get_submodule("backbone")
        backbone.load_state_dict(pretrained_backbone(config.job, backbone))
        return replace(stage, start=model.state_dict())

    def examples(self, config: TrainingConfig, data: PartyData) -> Examples:
        return Scenes([scene.under(config.schema.facts) for scene in data.content], config)

    def local_trainer(
        self, link: Link, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData
    ) -> BatchTrainer:
        return DetectionTrainer(link.name, config, stage, examples, data)

    def prediction(self, config: TrainingConfig, examples: Examples, data: PartyData, model: nn.Module) -> Prediction:
        assert isinstance(examples, Scenes)
        scores = np.empty((len(examples), config.task.width))
        for batch, outputs in examples.passes(model, np.arange(len(examples))):
            scores[batch] = examples.boxes(batch, outputs)
        return Prediction(scores)
