"""This package holds the small neural networks that the estimators share.

A network is a pydantic model of plain lists, so a model file holds it as JSON and a wrong file is refused on loading.

- `network` defines the dense `Network` and its forward pass, which the meal, motor and nutrition estimators call.
- `levenberg_marquardt` fits a `Network` with one tanh layer to a small table.
- `skip_network` adds a linear path beside the layers, and fits both to a large table with Adam.

The forecast and appetite estimators need a `SkipNetwork`'s outputs in the middle of a compiled step. So each copies
`SkipNetwork.matrices()` into its own record of weights, and has its own `_forward` kernel, which says why.
"""
