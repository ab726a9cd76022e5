"""Record layouts of the model files, each stated once for reading and writing."""
