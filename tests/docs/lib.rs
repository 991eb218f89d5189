//! The pages that have Rust blocks. They are outside every published crate, so they are tested here.

#![cfg(doctest)]

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/embedding.md")]
mod embedding {}
