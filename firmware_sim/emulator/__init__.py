"""A K210 that boots a released firmware image. docs/emulator.md says what is modelled and what is not."""
