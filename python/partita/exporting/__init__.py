"""The outputs that the tool leaves to Python: PEFT's adapters, GGUF, and a program's bundle."""
