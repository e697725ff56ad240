"""All TensorFlow modelling."""
