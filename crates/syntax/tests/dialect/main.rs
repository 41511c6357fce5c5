//! The dialect as case tables: what is accepted and what it means, what is rejected, and how scripts split.

mod accepted;
mod rejected;
mod scripts;
