"""From a source model to checked, compiled files. `conversion.convert` is the way in."""
