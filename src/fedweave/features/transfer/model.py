"""A classifier that is trained in closed form: a fixed hidden layer, its leading principal components, and ridge
regression on those. Every score is linear in the targets, so it can be computed from encrypted ones."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

PENALTIES = (0.01, 0.1, 1.0, 10.0)
"""Those that are tried. A code's squared length is 1 on average."""
LONGEST = 8.0
"""No code is longer, whatever its row."""
_BLOCK = 4096
_MOST_FITTED = 20_000


def _blocks(x: Any) -> Iterator[Any]:
    return (x[start : start + _BLOCK] for start in range(0, max(x.shape[0], 1), _BLOCK))


@dataclass(frozen=True)
class Encoder:
    """Turns rows of features, dense or CSR, into codes. It learns from no label."""

    weight: np.ndarray
    bias: np.ndarray
    """With none, the layer is linear."""
    mean: np.ndarray
    projection: np.ndarray

    @classmethod
    def fitted(cls, x: Any, hidden: int, width: int, rng: np.random.Generator, *, linear: bool) -> "Encoder":
        x = x[np.sort(rng.permutation(x.shape[0])[:_MOST_FITTED])]
        length = np.sqrt((x * x).sum() / x.shape[0]) or 1.0
        weight = np.eye(x.shape[1]) if linear and x.shape[1] <= hidden else rng.normal(size=(x.shape[1], hidden))
        bias = np.zeros(0) if linear else rng.normal(scale=0.5, size=hidden)
        encoder = cls(weight / length, bias, np.zeros(0), np.zeros(0))
        h = encoder._hidden(x)
        mean = h.mean(axis=0)
        h -= mean
        variances, directions = np.linalg.eigh(h.T @ h / len(h))
        variances = variances[::-1][:width]
        directions = directions[:, ::-1][:, :width]
        return replace(encoder, mean=mean, projection=directions / np.sqrt(max(variances.sum(), 1e-12)))

    def _hidden(self, x: Any) -> np.ndarray:
        h = x @ self.weight
        return np.maximum(h + self.bias, 0) if len(self.bias) else h

    def __call__(self, x: Any) -> np.ndarray:
        codes = np.vstack([(self._hidden(block) - self.mean) @ self.projection for block in _blocks(x)])
        return codes / np.maximum(np.linalg.norm(codes, axis=1, keepdims=True) / LONGEST, 1)


@dataclass(frozen=True)
class Smoother:
    """Ridge regression on some codes Z = U diag(`values`) `directions`ᵀ. All that it needs of the targets T is UᵀT."""

    directions: np.ndarray
    values: np.ndarray

    @classmethod
    def fitted(cls, codes: np.ndarray) -> "Smoother":
        squares, directions = np.linalg.eigh(codes.T @ codes)
        kept = squares > 1e-8 * max(squares[-1], 1)
        return cls(directions[:, kept], np.sqrt(squares[kept]))

    def basis(self, codes: np.ndarray) -> np.ndarray:
        """U, from the codes that were fitted."""
        return codes @ self.directions / self.values

    def weights(self, codes: np.ndarray, penalty: float) -> np.ndarray:
        """W, such that these codes' scores are W UᵀT."""
        return codes @ self.directions * (self.values / (self.values**2 + penalty))

    def left_out(self, codes: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """For fitted codes, W and o such that W UᵀT + o t is each one's score from a fit without its own target t."""
        weights = self.weights(codes, penalty)
        leverage = (weights * self.basis(codes)).sum(axis=1, keepdims=True)
        return weights / (1 - leverage), -leverage / (1 - leverage)


def true_log_prior(prior: np.ndarray, redrawn: float) -> np.ndarray:
    """Where the share `redrawn` of the labels that gave `prior` is uniform noise."""
    shares = np.maximum(prior - redrawn / len(prior), prior * (1 - redrawn) / 20 + 1e-300)
    return np.log(shares / shares.sum())


@dataclass(frozen=True)
class Calibration:
    """From several sets of scores for each class, `[rows, sets, classes]`, to probabilities."""

    slopes: np.ndarray
    offsets: np.ndarray

    @classmethod
    def fitted(
        cls,
        scores: np.ndarray,
        y: np.ndarray,
        prior: np.ndarray,
        redrawn: float = 0.0,
        weights: np.ndarray | None = None,
    ) -> tuple["Calibration", float]:
        """Also gives the loss. A slope is never negative, and the offsets are drawn towards the prior.

        `redrawn` is the share of `y` and `prior` that is uniform noise. The probabilities are those of the true labels.
        """
        sets = scores.shape[1]
        truth = np.eye(len(prior))[y]
        counts = np.ones((len(y), 1)) if weights is None else weights[:, None]
        noise = redrawn / len(prior)
        start = true_log_prior(prior, redrawn)

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            logs = scipy.special.log_softmax(cls(values[:sets], start + values[sets:]).logits(scores), axis=1)
            with np.errstate(divide="ignore"):
                kept = (logs * truth).sum(axis=1, keepdims=True) + np.log(max(1 - redrawn, 1e-9))
                observed = np.logaddexp(kept, np.log(noise))
            error = (np.exp(logs) - truth) * np.exp(kept - observed) * counts
            pull = values * np.repeat([0.02, 4.0], [sets, len(prior)])
            gradient = np.concatenate([np.einsum("rsc,rc->s", scores, error), error.sum(axis=0)])
            return -(observed * counts).sum() + pull @ values / 2, gradient + pull

        bounds = [(0.01, None)] * sets + [(None, None)] * len(prior)
        best = scipy.optimize.minimize(loss, np.repeat([1.0, 0.0], [sets, len(prior)]), jac=True, bounds=bounds)
        return cls(best.x[:sets], start + best.x[sets:]), best.fun

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return np.einsum("rsc,s->rc", scores, self.slopes) + self.offsets

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(self.logits(scores), axis=1)


def best_calibration(
    candidates: list[np.ndarray], y: np.ndarray, prior: np.ndarray, weights: np.ndarray
) -> tuple[int, Calibration]:
    """Of left-out scores under each of the `PENALTIES`: the one with the least loss, and its calibration."""
    fits = [Calibration.fitted(scores, y, prior, weights=weights) for scores in candidates]
    best = int(np.argmin([loss for _, loss in fits]))
    return best, fits[best][0]


def _with_mean_one(weights: np.ndarray) -> np.ndarray:
    return weights * len(weights) / weights.sum() if len(weights) else weights


def prior_of(y: np.ndarray, classes: int, weights: np.ndarray) -> np.ndarray:
    return (np.bincount(y, _with_mean_one(weights), minlength=classes) + 0.5) / (len(y) + classes / 2)


@dataclass(frozen=True)
class Head:
    """The last layer, where one party has both codes and labels."""

    weight: np.ndarray
    offsets: np.ndarray

    @classmethod
    def fitted(cls, codes: np.ndarray, y: np.ndarray, classes: int, counts: np.ndarray) -> tuple["Head", np.ndarray]:
        """Also gives each row's probabilities from a fit without it. `counts` are the rows' weights, all positive."""
        counts = _with_mean_one(counts)
        roots = np.sqrt(counts)[:, None]
        codes = codes * roots
        smoother = Smoother.fitted(codes)
        prior = prior_of(y, classes, counts)
        targets = (np.eye(classes)[y] - prior) * roots
        summary = smoother.basis(codes).T @ targets
        left_out = (smoother.left_out(codes, penalty) for penalty in PENALTIES)
        candidates = [((weights @ summary + own * targets) / roots)[:, None] for weights, own in left_out]
        best, calibration = best_calibration(candidates, y, prior, counts)
        weight = smoother.weights(np.eye(codes.shape[1]), PENALTIES[best]) @ summary
        return cls(weight * calibration.slopes, calibration.offsets), calibration(candidates[best])

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(codes @ self.weight + self.offsets, axis=1)


Part = Encoder | Smoother | Calibration | Head


def arrays_of(*parts: Part) -> dict[str, np.ndarray]:
    return {f"{type(part).__name__.lower()}/{name}": one for part in parts for name, one in asdict(part).items()}


def part_from(kind: type, arrays: Mapping[str, np.ndarray]) -> Any:
    return kind(**{name: arrays[f"{kind.__name__.lower()}/{name}"] for name in kind.__dataclass_fields__})  # type: ignore[attr-defined]
