"""The gene finder: a network scores every base, and a decoder turns the scores into genes."""
