"""Computations on tensors of fixed shape: building, differentiating and writing them as .tflite."""
