"""Published models beside transformers and llama.cpp."""
