"""LLM judges for logged LLM traffic, under a hard daily cap."""
