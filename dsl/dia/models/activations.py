"""The activations of transformers, by their names there, as dia expressions in z."""

_TANH_GELU = "z * (1 + tanh(sqrt(2 / pi) * (z + 0.044715 * z * z * z))) / 2"

ACTIVATIONS = {
    "gelu": "gelu(z)",
    "gelu_10": "min(gelu(z), 10)",
    "gelu_accurate": _TANH_GELU,
    "gelu_fast": "z * (1 + tanh(0.7978845608 * (z + 0.044715 * z * z * z))) / 2",
    "gelu_new": _TANH_GELU,
    "gelu_python": "gelu(z)",
    "gelu_python_tanh": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "hardswish": "z * min(relu(z + 3), 6) / 6",
    "leaky_relu": "max(z, 0.01 * z)",
    "linear": "z",
    "mish": "z * tanh(relu(z) + log(1 + exp(-abs(z))))",
    "quick_gelu": "z * sigmoid(1.702 * z)",
    "relu": "relu(z)",
    "relu2": "relu(z)^2",
    "relu6": "min(relu(z), 6)",
    "sigmoid": "sigmoid(z)",
    "silu": "z * sigmoid(z)",
    "swish": "z * sigmoid(z)",
    "tanh": "tanh(z)",
}
