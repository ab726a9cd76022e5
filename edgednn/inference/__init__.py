"""Running compiled models on the user's data, through the simulated firmware."""
