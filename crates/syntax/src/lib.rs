//! The SQL dialect of bergsql: text in, statements out.
//!
//! [`split`] cuts a script into the text of its statements, and [`parse`] turns one of those into a
//! [`Statement`]. Queries and expressions stay sqlparser's trees, which DataFusion plans; everything else has
//! typed fields. Nothing here looks a name up or evaluates an expression, but names and values carry their
//! [`Position`] so that whoever does can point at them. SQL that we know and cannot run is refused by name.

mod ast;
mod error;
mod limits;
mod outline;
mod parser;
mod position;
mod split;
mod tokens;
mod variables;

pub use crate::ast::*;
pub use crate::error::{ErrorKind, SyntaxError};
pub use crate::limits::{MAX_CHAIN, MAX_NESTING, STACK_SIZE};
pub use crate::outline::{Class, outline, redact};
pub use crate::parser::{
    file_option, parse, parse_expression, parse_name, parse_sort_order, parse_strategy, parse_view,
    take_version,
};
pub use crate::position::Position;
pub use crate::split::{Piece, is_complete, split};
pub use crate::variables::substitute;
