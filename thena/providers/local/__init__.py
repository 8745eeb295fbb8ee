"""A model on this machine. llama.cpp runs in a child process, where a crash harms nobody."""
