"""Training on recordings of sound and motion."""
