"""Turn a user's data into a model file and its figures on held-out data.

Each model has a module, whose `train` reads and checks the data, calls the fit in `estimators`, and returns the model
with its figures. `gi`, `nutrition` and `taps` read a table; the first two check it with `columns`. `forecast`,
`appetite` and `imputer` take people's samples, as `people` gathers them. The `train` commands write the results.
"""
