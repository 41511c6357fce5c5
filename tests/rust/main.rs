//! Every test that needs the engine. They share one binary, because linking DataFusion is slow.

mod changes;
mod check;
mod clustering;
mod commits;
mod compaction;
mod damage;
mod expiry;
mod lake;
mod live_writers;
mod manifests;
mod orphans;
mod pruning;
mod scripts;
mod transactions;
mod wire;
