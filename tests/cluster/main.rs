//! A cluster gives one process's results.

#[path = "../common/mod.rs"]
mod common;

mod engine;
mod launched;
#[cfg(feature = "mpi")]
mod mpirun;
mod spectrum;
mod threads;
mod traffic;
