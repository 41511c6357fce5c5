//! Every test that needs the engine. They share one binary, because linking DataFusion is slow.

mod commits;
mod compaction;
mod damage;
mod expiry;
mod lake;
mod pruning;
mod scripts;
mod wire;
