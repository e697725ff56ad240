"""What every other package shares. Imports neither TensorFlow nor Beam."""
