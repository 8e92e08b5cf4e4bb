"""The stages between a sensor's scaled samples and a model: windows, features and smoothing.

The firmware's core has the same stages in C. Each bundle carries windows that went
through this package, and a device checks its own results against them.
"""
