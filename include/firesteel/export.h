#pragma once

// Marks what libfiresteel exports. The runtime inside a built library defines it as nothing.
#ifndef FIRESTEEL_EXPORT
#define FIRESTEEL_EXPORT __attribute__((visibility("default")))
#endif
