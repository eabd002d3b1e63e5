//! Decrypting ESP. The packets are sealed by another library than the one that opens them.

#[path = "../common/mod.rs"]
mod common;

mod cipher;
mod command;
mod fragments;
mod frames;
mod keys;
mod rig;
