"""The database drivers, and the migrations."""
