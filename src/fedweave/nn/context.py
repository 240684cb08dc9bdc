"""How a model reaches the rest of a federation without knowing of it."""

from torch import Tensor


class Context:
    """The collectives of a model. This base class is one machine, where each is the identity.

    Every party must make the same calls in the same order, and must let each result reach its
    loss, if only with weight zero: the backward pass of a collective is a collective too.
    """

    def exchange(self, rows: Tensor) -> Tensor:
        """Append the rows of foreign neighbours: `[num_nodes, d]` to `[num_nodes + num_foreign, d]`."""
        return rows

    def secure_sum(self, values: Tensor) -> Tensor:
        """Sum over all parties. Differentiable. Summed in fixed point, so keep values near 1."""
        return values

    def maximum(self, values: Tensor) -> Tensor:
        """The element-wise maximum over all parties. Outside autograd."""
        return values


ONE_MACHINE = Context()
