"""The logic that streams and tables share. Imports neither river nor scikit-learn."""
