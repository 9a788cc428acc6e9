"""Marking spans in a text by tagging its words, which ner and intent-slot share."""
