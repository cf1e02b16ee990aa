"""What a model is asked, one method a file."""
