"""The batched networks against torch's own, one client at a time."""

import torch
from torch import nn

from fedweave.features.forecasting.model import SensorNet, by_client, set_by_client


def test_each_client_gets_the_state_and_the_gradients_of_torchs_gru_with_its_own_weights():
    torch.manual_seed(0)
    network = SensorNet(inputs=2, extras=1, hidden=5, horizon=1, with_graph=False).double()
    set_by_client(network, torch.randn(3, by_client(network).shape[1]))
    windows, pull = torch.randn(6, 3, 2, 4).double(), torch.randn(3, 5, 4).double()
    states = network.encode(windows)
    (states * pull).sum().backward()
    for client in range(3):
        gru = nn.GRU(2, 5, bias=False).double()
        gru.load_state_dict({"weight_ih_l0": network.on_input[client], "weight_hh_l0": network.on_state[client]})
        expected = gru(windows[:, client].transpose(1, 2))[1][0].T
        (expected * pull[client]).sum().backward()
        torch.testing.assert_close(states[client], expected)
        torch.testing.assert_close(network.on_input.grad[client], gru.weight_ih_l0.grad)
        torch.testing.assert_close(network.on_state.grad[client], gru.weight_hh_l0.grad)
