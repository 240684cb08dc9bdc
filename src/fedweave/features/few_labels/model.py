"""The three networks of FedSSL (Fan, Hu and Huang, 2022), and their losses.

No layer mixes the rows of a batch, and every random draw is made beforehand, so each row has a gradient of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import cast

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from fedweave.nn.plain import CNN, MLP

NOISE = 8
_MAPS = 16
_CODE_MAPS = 8
_BLUR = 0.5
"""The deviation of the noise on a real row's style."""
_REALISM = 0.002
_RECOGNITION = 0.002
"""Beside the generator's own errors. Small, since patterns that fool a network are easier to draw than real rows."""
_LONGEST_GRADIENT = 3.0


class Generator(nn.Module):
    """One decoder behind an encoder of real rows and a stem that starts from noise and a class.

    The stem learns mainly as the decoder of a conditional VAE (Sohn et al., 2015) over the encoder's codes. A
    discriminator alone, averaged over parties after a few steps each, teaches it too slowly.

    Args:
        shape: of one row: a picture's channels, height and width, with pixels in [0, 1], or a number of features.
    """

    def __init__(self, shape: Sequence[int], classes: int) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.classes = classes
        if len(shape) == 3:
            code: tuple[int, ...] = (_CODE_MAPS, *(math.ceil(side / 4) for side in shape[1:]))
            self.encoder = nn.Sequential(*_quartering(shape[0], _CODE_MAPS), nn.GroupNorm(1, _CODE_MAPS, affine=False))
            self.decoder = nn.Sequential(
                nn.Conv2d(_CODE_MAPS, 2 * _MAPS, 3, padding=1),
                nn.PixelShuffle(2),
                nn.LeakyReLU(0.2),
                nn.Conv2d(_MAPS // 2, 4 * shape[0], 3, padding=1),
                nn.PixelShuffle(2),
                nn.Sigmoid(),
            )
        else:
            code = (_hidden(shape[0]),)
            self.encoder = nn.Sequential(nn.Linear(shape[0], code[0]), nn.LayerNorm(code[0], elementwise_affine=False))
            self.decoder = nn.Sequential(nn.Linear(code[0], shape[0]))
        self.stem = nn.Sequential(
            nn.Linear(NOISE + classes, 48),
            nn.LeakyReLU(0.2),
            nn.Linear(48, math.prod(code)),
            nn.Unflatten(1, code),
        )
        self.style = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(code), NOISE))

    def _decoded(self, code: Tensor) -> Tensor:
        rows = self.decoder(code)
        return rows[..., : self.shape[1], : self.shape[2]] if len(self.shape) == 3 else rows

    def _code(self, noise: Tensor, classes: Tensor) -> Tensor:
        return self.stem(torch.cat([noise, 4 * functional.one_hot(classes, self.classes).to(noise)], dim=1))

    def reconstruct(self, rows: Tensor) -> Tensor:
        return self._decoded(self.encoder(rows))

    def generate(self, noise: Tensor, classes: Tensor) -> Tensor:
        return self._decoded(self._code(noise, classes))

    def blend(self, rows: Tensor, noise: Tensor, classes: Tensor, kept: Tensor) -> Tensor:
        """This share of each real row, and the rest from a generated one."""
        real = self.encoder(rows)
        made = self._code(noise, classes)
        return self._decoded(torch.lerp(made, real, kept.view(-1, *[1] * (real.dim() - 1))))

    def errors(self, rows: Tensor, classes: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """By row: of its reconstruction, and of the stem's attempt at its code from its class and style."""
        code = self.encoder(rows)
        error = (self._decoded(code) - rows).flatten(1)
        style = self.style(code.detach())
        size = error.shape[1] / 4 if rows.dim() == 4 else rows.square().sum(dim=1).clamp(min=1)
        likeness = (self._code(style + _BLUR * noise, classes) - code.detach()).square().flatten(1).mean(dim=1)
        return error.square().sum(dim=1) / size, likeness + 0.02 * style.square().mean(dim=1)


def _quartering(channels: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, _MAPS, 3, stride=2, padding=1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(_MAPS, outputs, 3, stride=2, padding=1),
    )


def _hidden(width: int) -> int:
    """Narrow for the thousands of features of a text, since every weight is sent in every round."""
    return 32 if width <= 1024 else 8


def discriminator(shape: Sequence[int], classes: int) -> nn.Module:
    """Gives, for each class, how real a row looks as one of that class."""
    if len(shape) == 3:
        size = _MAPS * math.prod(math.ceil(side / 4) for side in shape[1:])
        return nn.Sequential(*_quartering(shape[0], _MAPS), nn.LeakyReLU(0.2), nn.Flatten(), nn.Linear(size, classes))
    return nn.Sequential(
        nn.Linear(shape[0], _hidden(shape[0])), nn.LeakyReLU(0.2), nn.Linear(_hidden(shape[0]), classes)
    )


@dataclass(frozen=True)
class Lessons:
    """Rows with all that their loss depends on."""

    real: Tensor
    altered: Tensor
    classes: Tensor
    """Labels, or pseudo labels."""
    trust: Tensor
    """The weight of each of those."""
    noise: Tensor
    other_classes: Tensor
    kept: Tensor

    @classmethod
    def drawn(cls, real: Tensor, altered: Tensor, classes: Tensor, trust: Tensor, count: int) -> "Lessons":
        """The class to blend with is any of the `count` alike, since their true shares may be private."""
        rows = len(real)
        kept = torch.sin(torch.rand(rows).to(real) * math.pi / 2) ** 2  # Beta(1/2, 1/2)
        others = torch.randint(count, (rows,)).to(classes)
        return cls(real, altered, classes, trust.to(real), torch.randn(rows, NOISE).to(real), others, kept)

    def __len__(self) -> int:
        return len(self.real)

    def __getitem__(self, rows: slice | Tensor) -> "Lessons":
        return Lessons(*(getattr(self, field.name)[rows] for field in fields(self)))


def _frozen(network: nn.Module, rows: Tensor) -> Tensor:
    """The gradient reaches the rows, and not the network."""
    return functional_call(network, {name: one.detach() for name, one in network.named_parameters()}, rows)


def _of_class(outputs: Tensor, classes: Tensor) -> Tensor:
    return outputs.gather(1, classes[:, None])[:, 0]


class Classifier(nn.Module):
    """A network whose last layer stands apart.

    Args:
        clusters: if not None, the last layer starts at zero and reads features of one length, which is how a single
            noisy step can teach it. The features may first be learned by sorting rows into this many clusters.
    """

    def __init__(self, network: CNN | MLP, clusters: int | None = None) -> None:
        super().__init__()
        layers = (network.head if isinstance(network, CNN) else network).layers
        self.head = cast(nn.Linear, layers.pop(-1))
        self.features = nn.Sequential(network, nn.ReLU()) if len(layers) else nn.Sequential()
        width = self.head.in_features
        self.clusters = nn.Linear(width, clusters) if clusters else None
        if clusters is not None:
            self.features.extend([nn.LayerNorm(width, elementwise_affine=False)] if len(layers) else [])
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter)

    def forward(self, rows: Tensor, clustering: bool = False) -> Tensor:
        return (self.clusters if clustering and self.clusters else self.head)(self.features(rows))


class FedSSL(nn.Module):
    """Predicts with its classifier, which gives one output for each class. The other two networks are optional."""

    def __init__(self, classifier: Classifier, shape: Sequence[int], *, generates: bool) -> None:
        super().__init__()
        self.classifier = classifier
        classes = classifier.head.out_features
        self.generator = Generator(shape, classes) if generates else None
        self.discriminator = discriminator(shape, classes) if generates else None

    def forward(self, rows: Tensor) -> Tensor:
        return self.classifier(rows)

    @torch.no_grad()
    def even_gradients(self, scale: float) -> None:
        """Lets one learning rate serve all three networks.

        The classifier's gradient is clipped. The others get few steps, so each of their layers moves by a fixed
        share of its own size (You et al., 2017).
        """
        nn.utils.clip_grad_norm_(self.classifier.parameters(), _LONGEST_GRADIENT * scale)
        for network, share in ((self.generator, 0.6), (self.discriminator, 0.2)):
            for one in network.parameters() if network else ():
                if one.grad is not None:
                    one.grad *= scale * share * one.norm().clamp(min=0.1) / (one.grad.norm() + 1e-12)

    def class_loss(self, lessons: Lessons, *, clustering: bool = False) -> Tensor:
        """Summed, like the next."""
        outputs = self.classifier(lessons.altered, clustering)
        return lessons.trust @ functional.cross_entropy(outputs, lessons.classes, reduction="none")

    def generative_loss(self, lessons: Lessons, blend: float) -> Tensor:
        """The losses of generator and discriminator, each reaching only its own network, and that of the blends.

        Args:
            blend: the weight with which the classifier learns mixed labels from the blends.
        """
        assert self.generator is not None and self.discriminator is not None
        real = lessons.real
        own = lessons.classes
        other = lessons.other_classes
        trust = lessons.trust
        reconstruction, likeness = self.generator.errors(real, own, lessons.noise)
        made = self.generator.generate(lessons.noise, other)
        discerns = functional.softplus(-_of_class(self.discriminator(real), own))
        discerns = discerns + functional.softplus(_of_class(self.discriminator(made.detach()), other))
        fools = functional.softplus(-_of_class(_frozen(self.discriminator, made), other))
        recognised = functional.cross_entropy(_frozen(self.classifier, made), other, reduction="none")
        with torch.no_grad():  # Left to learn from the blends, the generator would paint their labels into them.
            blended = self.generator.blend(real, lessons.noise, other, lessons.kept)
        chances = self(blended).log_softmax(dim=1)
        mixed = -torch.lerp(_of_class(chances, other), _of_class(chances, own), lessons.kept)
        by_class = likeness + discerns + _REALISM * fools + _RECOGNITION * recognised + blend * mixed
        return reconstruction.sum() + trust @ by_class
