// libcuda.so and libcuda.so.1 have no code. Each is an ELF filter, whose symbols the dynamic loader takes
// from the simulator. A wheel cannot hold symbolic links, and a copy would be a second driver with its own
// state.
