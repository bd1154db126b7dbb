"""The stage store: content keys and atomic writes."""
