"""How the spraying agents learn, and their export to ONNX. It needs torch."""
