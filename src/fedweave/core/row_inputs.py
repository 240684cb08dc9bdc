"""Tables, pictures and texts, as a model is given them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.core.round_roles import BatchRoles
from fedweave.data.party import PartyData
from fedweave.data.pictures import Pictures
from fedweave.data.schema import FeatureSchema
from fedweave.data.splits import TRAIN
from fedweave.data.text import Texts, without_rare_ngrams
from fedweave.nn.sparse import Features, SparseMatrix
from fedweave.training.batches import BatchTrainer, Examples
from fedweave.training.config import Stage, TrainingConfig

_FEWEST_TEXTS = 3
"""Of a party's that must have an n-gram, for the party to train on it."""


def column_width(features: FeatureSchema) -> int:
    """Zero where there is no feature, for which the schema would make up a constant one."""
    return features.width if features.kinds else 0


@dataclass(frozen=True)
class FeatureRows:
    matrix: Any
    """A numpy array, or a CSR matrix."""
    device: torch.device
    stays_sparse: bool = False

    @property
    def scored_at_once(self) -> int:
        return 8192 if self.stays_sparse or self.matrix.shape[1] <= 1024 else 512

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def inputs(self, rows: np.ndarray) -> tuple[Features]:
        batch = self.matrix[rows]
        if not scipy.sparse.issparse(batch):
            return (torch.from_numpy(batch).to(self.device),)
        if self.stays_sparse:
            return (SparseMatrix.from_scipy(batch, getattr(torch, batch.dtype.name), self.device),)
        return (torch.from_numpy(batch.toarray()).to(self.device),)


@dataclass(frozen=True)
class PictureRows:
    pixels: np.ndarray
    device: torch.device
    dtype: torch.dtype
    channels_last: bool
    """Faster, but a user's module may call `view`, which needs the usual order."""
    scored_at_once: int = 128
    """Few enough that their feature maps stay in a CPU's cache."""

    def __len__(self) -> int:
        return len(self.pixels)

    def inputs(self, rows: np.ndarray) -> tuple[Tensor]:
        batch = torch.from_numpy(self.pixels[rows]).to(self.device).permute(0, 3, 1, 2).to(self.dtype).div_(255)
        return (batch if self.channels_last else batch.clone(memory_format=torch.contiguous_format),)


@dataclass(frozen=True)
class WordRows:
    """For a user's module: the words in their order and, if the table has other features, those."""

    texts: Texts
    buckets: int
    device: torch.device
    others: FeatureRows | None

    def __len__(self) -> int:
        return len(self.texts.offsets) - 1

    def inputs(self, rows: np.ndarray) -> tuple[Features, ...]:
        words = torch.from_numpy(self.texts.padded(rows, self.buckets)).to(self.device)
        return words, *(self.others.inputs(rows) if self.others else ())


class RowRoles(BatchRoles):
    scores_each_row_alone = True

    def examples(self, config: TrainingConfig, data: PartyData) -> Examples:
        model = config.model
        features = config.schema.features
        content = data.content
        dtype = config.training.dtype
        if isinstance(content, Pictures):
            pixels = content.under(config.schema.facts)
            return PictureRows(pixels, config.device, config.dtype, channels_last=model.built_in)
        table = FeatureRows(features.encode(data.columns, dtype), config.device)
        if not isinstance(content, Texts):
            return table
        assert model.buckets
        if not model.built_in:
            return WordRows(content, model.buckets, config.device, table if column_width(features) else None)
        blocks = [content.ngrams(model.ngrams or 1, model.buckets, dtype)]
        blocks += [scipy.sparse.csr_array(table.matrix)] if column_width(features) else []
        return FeatureRows(scipy.sparse.hstack(blocks, "csr"), config.device, stays_sparse=True)

    def local_trainer(
        self, link: Link, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData
    ) -> BatchTrainer:
        """The weights of the n-grams that one text alone has would move together, and spell that text out.

        Differential privacy covers that in its own way, and lets no row decide what another teaches.
        """
        privacy = config.job.privacy
        has_ngrams = isinstance(data.content, Texts) and isinstance(examples, FeatureRows)
        if has_ngrams and len(stage.sizes) > 1 and privacy.epsilon is None:
            assert isinstance(examples, FeatureRows) and config.model.buckets
            fewest = min(_FEWEST_TEXTS, privacy.min_count)
            common = without_rare_ngrams(examples.matrix, config.model.buckets, data.rows(TRAIN), fewest)
            examples = replace(examples, matrix=common)
        return super().local_trainer(link, config, stage, examples, data)
