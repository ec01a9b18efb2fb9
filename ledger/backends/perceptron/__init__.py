"""The perceptron in exact arithmetic. docs/perceptron.md and docs/blobs.md define every result."""
