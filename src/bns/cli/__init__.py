"""The command line, which only parses, calls the library and prints."""
