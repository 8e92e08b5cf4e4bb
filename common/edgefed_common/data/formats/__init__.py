"""From files to records: which bytes are read, and how each format holds its cells."""
