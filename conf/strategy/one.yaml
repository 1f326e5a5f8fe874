# auto, but on one device at most.
name: auto
devices: 1
