"""The U-Net of `segmentation.edge_field`, and its export to ONNX."""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from robust_perception.segmentation.edge_field import DIRECTION_PLANE_COUNT
from robust_perception.segmentation.edge_network_inputs import INPUT_PLANE_COUNT

WIDTHS = (16, 24, 48, 64)  # Channels at 1/2, 1/4, 1/8 and 1/16 of the image's resolution.
OUTPUT_PLANE_COUNT = 4 + DIRECTION_PLANE_COUNT  # The ridge logits of a cell's four pixels come first.
ONNX_OPSET = 11  # With ONNX_IR_VERSION, what OpenCV 4.5 reads.
ONNX_IR_VERSION = 6


class Layer(nn.Module):
    """Convolution, batch normalisation, an optional nearest-neighbour upsampling on to a skip connection, and ReLU."""

    def __init__(self, input_count: int, output_count: int, size: int = 3, stride: int = 1, skip: int = -1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(input_count, output_count, size, stride, size // 2, bias=False)
        self.normalization = nn.BatchNorm2d(output_count, momentum=0.03)
        self.skip = skip  # The index of the layer whose output is added, or -1.


class EdgeNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        half, quarter, eighth, sixteenth = WIDTHS
        self.layers = [
            Layer(INPUT_PLANE_COUNT, half),
            Layer(half, quarter, stride=2),
            Layer(quarter, eighth, stride=2),
            Layer(eighth, eighth),
            Layer(eighth, sixteenth, stride=2),
            Layer(sixteenth, sixteenth),
            Layer(sixteenth, sixteenth),
            Layer(sixteenth, eighth, size=1, skip=3),
            Layer(eighth, quarter),
            Layer(quarter, quarter, size=1, skip=1),
            Layer(quarter, quarter),
            Layer(quarter, half, size=1, skip=0),
            Layer(half, half, size=1),
        ]
        self.registered_layers = nn.ModuleList(self.layers)
        self.head = nn.Conv2d(half, OUTPUT_PLANE_COUNT, 3, padding=1)

    def forward(self, planes: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for layer in self.layers:
            planes = layer.normalization(layer.convolution(planes))
            if layer.skip >= 0:
                skipped = outputs[layer.skip]
                planes = nn.functional.interpolate(planes, scale_factor=2.0).to(skipped.dtype) + skipped
            planes = planes.relu()
            outputs.append(planes)
        return torch.as_tensor(self.head(planes))


def export_edge_network(network: EdgeNetwork, path: Path) -> None:
    """Write `network` for any input size, with its batch normalisations folded into the convolutions."""
    network.cpu().eval()
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add_node(operator: str, *input_names: str, **attributes: object) -> str:
        name = f"{operator.lower()}_{len(nodes)}"
        nodes.append(onnx.helper.make_node(operator, input_names, [name], name, None, None, None, **attributes))
        return name

    def add_constant(values: Tensor) -> str:
        constants.append(onnx.numpy_helper.from_array(values.detach().contiguous().numpy(), f"c{len(constants)}"))
        return constants[-1].name

    def add_convolution(input_name: str, convolution: nn.Conv2d) -> str:
        assert convolution.bias is not None
        names = (input_name, add_constant(convolution.weight), add_constant(convolution.bias))
        size = convolution.kernel_size
        return add_node("Conv", *names, kernel_shape=size, strides=convolution.stride, pads=[size[0] // 2] * 4)

    name = "planes"
    output_names: list[str] = []
    for layer in network.layers:
        name = add_convolution(name, nn.utils.fuse_conv_bn_eval(layer.convolution, layer.normalization))
        if layer.skip >= 0:
            arguments = (name, add_constant(torch.zeros(0)), add_constant(torch.tensor([1.0, 1.0, 2.0, 2.0])))
            modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            name = add_node("Add", add_node("Resize", *arguments, **modes), output_names[layer.skip])
        name = add_node("Relu", name)
        output_names.append(name)
    name = add_convolution(name, network.head)
    graph_input, graph_output = (
        onnx.helper.make_tensor_value_info(value_name, onnx.TensorProto.FLOAT, [1, count, "rows", "columns"])
        for value_name, count in (("planes", INPUT_PLANE_COUNT), (name, OUTPUT_PLANE_COUNT))
    )
    graph = onnx.helper.make_graph(nodes, "edge_network", [graph_input], [graph_output], constants)
    opsets = [onnx.helper.make_opsetid("", ONNX_OPSET)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=ONNX_IR_VERSION), path)
