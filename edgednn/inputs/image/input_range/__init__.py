"""Working out how an image model wants its pixels, from the evidence at hand. `decision.decide` is the way in."""
