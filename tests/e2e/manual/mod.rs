//! How a new user finds their way: the help, completions, messages for likely mistakes, and the
//! docs.

mod completions;
mod docs;
mod help;
