"""What a model is asked. `worker/config/compile/methods.py` builds each method from its keys."""
