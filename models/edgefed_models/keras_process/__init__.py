"""The code that imports TensorFlow. It runs in a process of its own: see `edgefed_models.jobs`."""
