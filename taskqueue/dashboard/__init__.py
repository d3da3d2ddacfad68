"""Views of a fleet for people: the rows behind `watch`, and Flower with the pages mounted in it."""
