"""Writes a model that scores offline as one ONNX graph, from columns as they are written to predictions."""
