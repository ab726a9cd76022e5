"""The K210's peripherals and the parts wired to them, as far as the vendor's drivers use them."""
