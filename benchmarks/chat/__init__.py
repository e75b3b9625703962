"""SmolLM2 as examples/chat.py builds it, beside ONNX Runtime and llama.cpp."""
