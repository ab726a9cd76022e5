"""A K210 that boots a released firmware image. docs/simulator.md says what is modelled and what is not."""
