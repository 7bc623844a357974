#include "trainer.hpp"

// Compiled once for the program and its test.
template fashion_mnist::training fashion_mnist::train(xloss::strategy::mirrored&, const dataset&);
