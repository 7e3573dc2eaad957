"""What a folder means: which files are the images, where the labels are, what the parts are."""
