//! The dialect as case tables: what is accepted and what it means, what is rejected, and how scripts split.

mod accepted;
mod maintenance;
mod rejected;
mod rows;
mod scripts;
mod tables;
mod travel;
