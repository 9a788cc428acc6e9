"""Turns a trained model into what runs elsewhere: an ONNX graph, or a plain folder."""
