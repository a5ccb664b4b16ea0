import numpy as np
import pytest
import torch
from torch import nn

runtime = pytest.importorskip("onnxruntime")
traced = []


class Layer(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.linear, self.gain = nn.Linear(3, 3), gain
        self.register_buffer("shift", torch.randn(3))

    def forward(self, rows, *, summary):
        if torch.compiler.is_exporting():
            traced.append(self.gain)
        rows = self.gain * self.linear(rows + summary).tanh() + self.shift * torch.tensor([1.0, 2.0, 3.0])
        return rows, rows.mean(0, keepdim=True)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer(gain) for gain in (1.0, 1.0, 2.0, 1.0))

    def forward(self, arrays):
        rows, summary = arrays["rows"], torch.ones(1, 3)
        for layer in self.layers:
            rows, summary = layer(rows, summary=summary)
        return rows + summary


def test_like_layers_are_traced_once_and_keep_their_own_weights():
    from neptune.models.onnx_tracing import trace

    torch.manual_seed(0)
    network, inputs = Network().eval(), [torch.randn(count, 3) for count in (1, 3, 11)]
    expected = [network({"rows": rows}).detach() for rows in inputs]
    program = trace(network, {"rows": torch.randn(7, 3)}, "result")
    assert traced == [1.0, 2.0]
    session = runtime.InferenceSession(program.model_proto.SerializeToString(), providers=["CPUExecutionProvider"])
    for rows, answer in zip(inputs, expected, strict=True):
        np.testing.assert_allclose(session.run(["result"], {"rows": rows.numpy()})[0], answer, atol=1e-5)
