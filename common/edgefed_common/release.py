"""edgefed's version. Reading it from the package's metadata would cost an agent over 1 MB."""

VERSION = "0.2.0"
