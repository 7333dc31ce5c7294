"""An owner's data: readers, the agreed schema, encoding and splits."""
