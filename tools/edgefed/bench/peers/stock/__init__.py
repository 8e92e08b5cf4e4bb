"""The peers of `edgefed bench peers`: Flower with Keras, written as Flower's tutorials teach.

Nothing here uses edgefed's engines, messages or round loop.
"""
