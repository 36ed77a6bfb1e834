//! The core alone, with no kernel and no memory: seeded property tests on shapes up to 2^60.

mod checker;
mod dice;
mod halo;
mod layouts;
mod overlap;
mod plans;
mod relays;
mod scenario;
mod staging;
