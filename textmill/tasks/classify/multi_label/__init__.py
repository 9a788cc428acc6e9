"""The variant of classify in which a row has any number of labels, each decided on its own."""
