"""The report as a document: its tree of nodes, and the tables that they share."""
