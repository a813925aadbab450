"""What a model is made of, and where its memory and time go: as data, and as text."""
