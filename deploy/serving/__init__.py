"""TensorFlow Serving's REST protocol over a model's exports. Only `servable` imports TensorFlow."""
