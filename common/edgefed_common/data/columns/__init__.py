"""From records to rows: the header, what each column is for, and the classes."""
