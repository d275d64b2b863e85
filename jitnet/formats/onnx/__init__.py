"""ONNX, the format that most runtimes read and most libraries write."""
