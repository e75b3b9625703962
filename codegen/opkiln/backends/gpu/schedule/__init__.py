"""From a program to launches of device functions, the same for every dialect."""
