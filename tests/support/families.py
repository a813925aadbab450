"""Small PyTorch versions of the model families that ONNX files commonly hold, and their export."""

import logging
import math
import warnings

import torch
import torch.nn.functional as F
from torch import nn

torch.set_num_threads(1)


class BasicBlock(nn.Module):
    def __init__(self, channels, filters, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters)
        self.conv2, self.bn2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False), nn.BatchNorm2d(filters)
        self.downsample = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(channels, filters, 1, 2, bias=False), nn.BatchNorm2d(filters))

    def forward(self, x):
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet(nn.Module):
    """By default ResNet-18, with timm's names."""

    def __init__(self, widths=(64, 128, 256, 512), depth=2, classes=1000):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, widths[0], 7, 2, 3, bias=False), nn.BatchNorm2d(widths[0])
        self.stages = [f"layer{i + 1}" for i in range(len(widths))]
        for i, width in enumerate(widths):
            rest = (BasicBlock(width, width, 1) for _ in range(depth - 1))
            self.add_module(self.stages[i], nn.Sequential(BasicBlock(widths[max(i - 1, 0)], width, 1 + (i > 0)), *rest))
        self.fc = nn.Linear(widths[-1], classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        for stage in self.stages:
            x = getattr(self, stage)(x)
        return self.fc(torch.flatten(F.adaptive_avg_pool2d(x, 1), 1))


def convolution(channels, filters, size, activation, stride=1, groups=1):
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), activation())


class InvertedResidual(nn.Module):
    def __init__(self, activation, squeeze, gate, stride):
        super().__init__()
        self.expand = convolution(8, 16, 1, activation)
        self.depthwise = convolution(16, 16, 5 if gate else 3, activation, stride, groups=16)
        self.excite = gate and nn.Sequential(nn.Conv2d(16, 4, 1), squeeze(), nn.Conv2d(4, 16, 1), gate())
        self.project = convolution(16, 8, 1, nn.Identity)

    def forward(self, x):
        y = self.depthwise(self.expand(x))
        y = self.project(y * self.excite(y.mean((2, 3), keepdim=True)) if self.excite else y)
        return x + y if self.depthwise[0].stride[0] == 1 else y


def mobile(activation, squeeze=None, gate=None):
    """MobileNetV2, MobileNetV3 and EfficientNet differ in these three functions."""
    blocks = (InvertedResidual(activation, squeeze, gate, stride) for stride in (1, 2))
    stem = convolution(3, 8, 3, activation, 2)
    return nn.Sequential(stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.0), nn.Linear(8, 5))


class VisionTransformer(nn.Module):
    """One block attends as torchvision's do, and one as timm's."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 12, 4, 4)
        self.token, self.positions = nn.Parameter(torch.randn(1, 1, 12)), nn.Parameter(torch.randn(1, 17, 12))
        self.norms = nn.ModuleList(nn.LayerNorm(12, 1e-6) for _ in range(4))
        self.attention = nn.MultiheadAttention(12, 3, batch_first=True)
        self.qkv, self.projection = nn.Linear(12, 36), nn.Linear(12, 12)
        self.mlp = nn.Sequential(nn.Linear(12, 20), nn.GELU(), nn.Linear(20, 12))
        self.head = nn.Linear(12, 5)

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        y = self.norms[0](x)
        x = x + self.attention(y, y, y, need_weights=False)[0]
        q, k, v = self.qkv(self.norms[1](x)).reshape(x.shape[0], 17, 3, 3, 4).permute(2, 0, 3, 1, 4).unbind(0)
        x = x + self.projection(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape))
        x = x + self.mlp(self.norms[2](x))
        return self.head(self.norms[3](x)[:, 0])


class BertLayer(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.style = style
        self.query, self.key, self.value, self.dense = (nn.Linear(12, 12) for _ in range(4))
        self.norm1, self.norm2 = nn.LayerNorm(12, 1e-12), nn.LayerNorm(12, 1e-12)
        self.up, self.down = nn.Linear(12, 20), nn.Linear(20, 12)

    def forward(self, x, mask):
        q, k, v = (f(x).view(*x.shape[:2], 3, 4).transpose(1, 2) for f in (self.query, self.key, self.value))
        lowest = torch.finfo(torch.float32).min
        if self.style == "fused":
            y = F.scaled_dot_product_attention(q, k, v, mask.bool().expand(-1, 1, x.shape[1], -1))
        else:
            scores = q @ k.transpose(2, 3) / math.sqrt(4)
            added = self.style == "added"
            y = (scores + (1.0 - mask.float()) * lowest if added else scores.masked_fill(mask == 0, lowest)).softmax(
                -1
            ) @ v
        x = self.norm1(x + self.dense(y.transpose(1, 2).reshape(x.shape)))
        return self.norm2(x + self.down(F.gelu(self.up(x), approximate="tanh" if self.style == "fused" else "none")))


class Bert(nn.Module):
    """Its layers mask their attention in three ways."""

    def __init__(self):
        super().__init__()
        self.words, self.positions, self.norm = nn.Embedding(30, 12), nn.Embedding(7, 12), nn.LayerNorm(12)
        self.layers = nn.ModuleList(map(BertLayer, ("added", "filled", "fused")))
        self.pooler = nn.Linear(12, 5)

    def forward(self, ids, mask):
        x = self.norm(self.words(ids) + self.positions(torch.arange(ids.shape[1])))
        for layer in self.layers:
            x = layer(x, mask[:, None, None, :])
        return self.pooler(x[:, 0]).tanh()


def audio():
    return nn.Sequential(
        nn.Conv1d(2, 8, 5, 2, 2), nn.GroupNorm(2, 8), nn.GELU(), nn.MaxPool1d(3, 2, ceil_mode=True),
        nn.Conv1d(8, 6, 3, dilation=2, padding=2, padding_mode="reflect", bias=False), nn.BatchNorm1d(6),
        nn.LeakyReLU(0.2), nn.AvgPool1d(2), nn.Flatten(), nn.Linear(30, 5),
    )  # fmt: skip


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(8, 6, batch_first=True)
        self.head = nn.Linear(6, 5)

    def forward(self, x):
        sequence, last = self.gru(self.lstm(x)[0])
        return self.head(sequence.mean(1) + last[-1])


def _normal(*shape):
    return lambda batch: (torch.randn(batch, *shape),)


def _tokens(batch):
    return torch.randint(0, 30, (batch, 7)), (torch.arange(7) < torch.randint(2, 7, (batch, 1))).long()


# For each family, what makes a model and what draws a batch of inputs.
FAMILIES = {
    "resnet": (lambda: ResNet((8, 16), 1, 5), _normal(3, 32, 32)),
    "mobilenet_v2": (lambda: mobile(nn.ReLU6), _normal(3, 16, 16)),
    "mobilenet_v3": (lambda: mobile(nn.Hardswish, nn.ReLU, nn.Hardsigmoid), _normal(3, 16, 16)),
    "efficientnet": (lambda: mobile(nn.SiLU, nn.SiLU, nn.Sigmoid), _normal(3, 16, 16)),
    "vit": (VisionTransformer, _normal(3, 16, 16)),
    "bert": (Bert, _tokens),
    "audio": (audio, _normal(2, 40)),
    "recurrent": (Recurrent, _normal(6, 3)),
}


def make(family):
    """With no two weights alike, since exporters merge equal ones."""
    torch.manual_seed(0)
    module = FAMILIES[family][0]().eval()
    for values in module.state_dict().values():
        if values.is_floating_point():
            values += 0.1 * torch.rand_like(values)
    return module


def export(module, inputs, path, dynamo=False, free_batch=False, folded=True, opset=None):
    """Unless `folded`, batch norms stay apart from their convolutions."""
    names = [f"x{i}" for i in range(len(inputs))]
    if dynamo:
        shapes = [{0: torch.export.Dim.DYNAMIC} for _ in inputs] if free_batch else None
        options = {"optimize": folded, "dynamic_shapes": shapes, "verbose": False}
    else:
        axes = {name: {0: "batch"} for name in names} if free_batch else None
        options = {"do_constant_folding": folded, "dynamic_axes": axes}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, inputs, path, input_names=names, dynamo=dynamo, opset_version=opset, **options)
    return path
