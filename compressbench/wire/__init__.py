"""Messages in each API's form, in both directions."""
