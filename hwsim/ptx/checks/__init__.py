"""Observers of the machine's accesses and synchronisation: races, undefined bits, held registers and banks."""
