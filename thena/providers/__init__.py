"""Models behind one interface, with one wire protocol a file."""
