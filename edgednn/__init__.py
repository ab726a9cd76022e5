"""edgednn takes a neural network from Keras to a microcontroller."""
