"""The one training loop, with its data, schedule and checkpoints. It knows no objective by name."""
