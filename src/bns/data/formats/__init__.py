"""The formats of files that hold labels, or many images."""
