"""Files and streams of features. Nothing here knows about noise."""
