"""Entity tagging: an encoder marks named spans in a text of any length."""
