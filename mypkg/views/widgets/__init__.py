"""The frame of a view, and the elements and charts that views share."""
