"""One file for each foreign architecture: its tensor names, its settings and its preprocessor."""
